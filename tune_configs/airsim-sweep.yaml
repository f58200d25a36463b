# Two trials at once, which borrow four instances each from the sweep's pool of eight.
extends: airsim
stop:
  env_steps: 20000
sweep:
  search: grid
  space:
    ppo.lr: [5.0e-4, 1.0e-3]
  concurrency: 2
