extends: quick
scenario: open-field
compute:
  threads: 1
stop:
  env_steps: 60000
