# All four kinds of own code at once. From this directory: skysweep train own.yaml
extends: quick
scenario: open-field
simulator: envs.gusty:Gusty
detector: agents.yellow:YellowPixels
evaluation:
  detector: agents.yellow:YellowPixels
network:
  custom: agents.trunk:PooledTrunk
reward:
  custom:
    envs.terms:effort: -0.1 # its weight
stop:
  env_steps: 60000
