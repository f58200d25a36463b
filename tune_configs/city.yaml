# One cautious depth policy learns to follow the planner's waypoints, on short routes in a generated city.
kind: ffppo
scenario: city
network:
  shared: true
reward:
  crash: -40
ppo:
  lr: 1.5e-3
  batch: 3072
  minibatch: 1024
compute:
  worlds: 128
  threads: 2
  overlap: true
evaluation:
  episodes: 100
stop:
  env_steps: 700000 # each is a step of up to three UAVs
