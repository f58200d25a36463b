# For timing the training path: `paper` in float32, with true boxes.
extends: paper
detector: truth
compute:
  precision: float32
evaluation:
  detector: truth
  candidates: 1
stop:
  env_steps: 20000
