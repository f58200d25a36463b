extends: forest-dqn
scenario: course.yaml
reward:
  off_level: {kind: "terms:OffLevel", weight: -0.02}
