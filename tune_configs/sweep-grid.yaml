# Every combination, with three seeds each.
extends: quick
compute: {threads: 1}
sweep:
  search: grid
  space:
    ppo.lr: [3.0e-4, 1.0e-3]
    ppo.gamma: [0.98, 0.995]
  seeds: 3
