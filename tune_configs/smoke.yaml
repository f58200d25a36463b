# Four short trials in a thin forest, to see that a cluster, its storage and MLflow work together.
# One learning rate is far too low, and the leaderboard shows it.
scenario: forest
scenario.scatter.0.count: 40
ppo: {batch: 1024, minibatch: 256}
compute: {worlds: 64}
evaluation: {episodes: 50}
stop: {env_steps: 30000}
sweep:
  space:
    ppo.lr: [1.0e-5, 3.0e-3]
  seeds: 2
