# Both sides learn, against each other's present and past weights. The scripts measure their progress.
kind: ffppo
scenario: pursuit-evasion
network:
  hidden: [128, 64]
ppo:
  lr: 2.0e-3
  gamma: 0.97
  epochs: 3
  entropy_weight: 0.01
  log_std_drop: 0.5
  batch: 10240
  minibatch: 1024
self_play:
  scripts: {pursuers: intercept, evader: evade}
  references: {pursuers: intercept, evader: evade}
compute:
  worlds: 640
  threads: 2
  overlap: true
stop:
  env_steps: 2500000
