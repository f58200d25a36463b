# Three ways of learning `follow`, beside a script that steers on the box. A lone UAV has no one to share weights
# with, and MAPPO comes down to a critic that knows the true state.
extends: follow
compute: {threads: 1}
sweep:
  seeds: 3
  variants:
    independent: {network.critic: own}
    mappo: {network.critic: state}
    memory: {network.critic: own, network.memory: gru}
    script: {script: pursuit}
