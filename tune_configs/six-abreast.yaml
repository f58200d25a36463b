# Six UAVs meet far more often than three, so keeping apart weighs more and takes longer to learn.
extends: quick
scenario: six-abreast
reward:
  crash: -60
stop:
  env_steps: 250000
