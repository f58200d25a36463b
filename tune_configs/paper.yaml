# The FF-PPO paper's Table 2 and Equation 9, with YOLO in the training loop.
kind: ffppo
scenario: three-gaps
detector: yolo
reward: {progress: 1, area: 200, crash: -20, arrival: 20, step: 0, crowding: 0, detour: 0}
variation: false
network:
  convolutions: paper
  box_encoding: corners
  channels: [84, 42, 21]
  hidden: [512, 256, 64]
ppo:
  gamma: 0.995
  gae_lambda: 0.9
  lr: 2.5e-4
  minibatch: 256
  batch: 1024
  clip: 0.3
  # The paper does not give the rest.
  epochs: 4
  lr_end_share: 1
  value_weight: 1
  kl_weight: 0.2
  log_std: 0
  log_std_drop: 0
  position_weight: 0
  reward_scale: 0.05 # keeps the critic's loss from drowning the actor's in the trunk that they share
  grad_clip: 0.5
compute:
  threads: 2
evaluation:
  candidates: 4
stop:
  env_steps: 600000
