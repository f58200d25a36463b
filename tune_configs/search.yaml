# Four UAVs, each with its own weights and a memory, learn to sweep a square and to confirm the markers that they see.
kind: ffppo
scenario: search
network:
  hidden: [64, 64]
  memory: gru
ppo:
  lr: 2.0e-3
  reward_scale: 0.03
  batch: 4096
  minibatch: 1024
compute:
  worlds: 256
  threads: 2
  overlap: true
stop:
  env_steps: 1200000
