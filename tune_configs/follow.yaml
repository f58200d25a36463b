# One UAV learns to follow a cart among pillars, by its box and by depth.
kind: ffppo
scenario: follow
network:
  critic: state
ppo:
  lr: 1.5e-3
  gamma: 0.97
  batch: 8192
  minibatch: 1024
compute:
  worlds: 256
  threads: 2
  overlap: true
stop:
  env_steps: 800000
