# One UAV learns to race the Split-S track by thrust and body rates.
kind: ffppo
scenario: race
variation: {flight: 0, noise: 0}
curriculum:
  start: {scenario.mission.opening_m: 2.0}
  levels: 5
  until: 0.3
network:
  hidden: [96, 96]
  critic: separate
ppo:
  lr: 2.0e-3
  gamma: 0.98
  gae_lambda: 0.93
  epochs: 2
  batch: 16384 # 32 steps of each world; with 16 it learns far more slowly
  minibatch: 1024
  entropy_weight: 0.004
  reward_scale: 0.2
  log_std: -0.7
  log_std_drop: 0.5
compute:
  worlds: 512
  threads: 2
  overlap: true
  new_layouts: 48
stop:
  env_steps: 8000000
