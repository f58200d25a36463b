# One UAV learns to cross unseen forests by depth.
kind: ffppo
scenario: forest
reward:
  crash: -80
  proximity: -2
  hovering: -1
  overspeed: -0.5
  sideways: -0.4 # these two make it fly where its camera looks
  climb: -0.3
variation:
  vehicle: {autopilot: 0.9, action_delay_s: 0.05} # so that it also flies under a real autopilot
  invalid_pixels: 0.002
ppo:
  lr: 3.0e-3
  gamma: 0.995
  gae_lambda: 0.95
  batch: 8192
  minibatch: 1024
  reward_scale: 0.03
  log_std_drop: 0.4
compute:
  worlds: 512
  threads: 2
  overlap: true
evaluation:
  candidates: 3
stop:
  env_steps: 900000
