# The FF-PPO paper's comparison (its Figures 11 and 12b) on `quick` settings, with two ablations.
extends: quick
compute: {threads: 1}
sweep:
  seeds: 3
  variants:
    ff-ppo: {}
    precise-position: {precise_position: true, network.inputs: image}
    image-only: {network.inputs: image}
    box-only: {network.inputs: box}
