# Avoiding what it has never seen takes a team longer to learn than a fixed route, and more caution.
extends: quick
scenario: town
reward:
  crash: -60
stop:
  env_steps: 500000
