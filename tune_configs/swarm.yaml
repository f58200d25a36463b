# 64 UAVs with one set of weights learn to swap places without touching.
kind: ffppo
scenario: swarm
reward:
  crash: -150
  crowding: -6
network:
  shared: true
  hidden: [64, 64]
ppo:
  lr: 2.0e-3
  gamma: 0.97
  entropy_weight: 0.005
  log_std_drop: 0.5
  batch: 256
  minibatch: 2048
compute:
  worlds: 16
  threads: 2
  overlap: true
stop:
  env_steps: 150000 # each is a step of the whole team
