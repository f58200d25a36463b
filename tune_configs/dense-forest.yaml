# `forest` with 450 trunks, which takes longer to learn.
extends: forest
scenario: dense-forest
stop:
  env_steps: 2500000
