scenario: deck.yaml
reward: {crash: -5}
curriculum:
  start: {scenario.mission.deck_side_m: 5.0, scenario.mission.max_touchdown_mps: 3.0}
ppo: {lr: 2.0e-3, batch: 8192, minibatch: 1024, reward_scale: 0.1, log_std: -1}
compute: {worlds: 256}
stop: {env_steps: 1500000}
