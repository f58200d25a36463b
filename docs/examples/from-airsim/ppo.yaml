extends: forest
scenario: course.yaml
reward:
  off_level: {kind: "terms:OffLevel", weight: -0.02}
stop:
  env_steps: 400000
