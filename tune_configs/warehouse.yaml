# One UAV learns to cross a 3D model by depth. `scenario.mesh=FILE` trains in your own.
kind: ffppo
scenario: warehouse
reward:
  crash: -30
  proximity: -1.5
  sideways: -0.3 # these two make it fly where its camera looks
  climb: -0.15
network:
  critic: state
ppo:
  lr: 2.0e-3
  gamma: 0.98
  batch: 4096
  minibatch: 512
  epochs: 4
  log_std_drop: 0.8
compute:
  worlds: 128
  threads: 2
  overlap: true
  new_layouts: 48
stop:
  env_steps: 1000000
