# Optuna chooses each setting from the means of those before it, for 20 settings or four hours.
extends: quick
compute: {threads: 1}
sweep:
  search: optuna
  space:
    ppo.lr: {low: 1.0e-4, high: 3.0e-3, log: true}
    ppo.gamma: {low: 0.95, high: 0.999}
    network.hidden: [[64, 64], [128, 128], [256, 128]]
  seeds: 2
  concurrency: 4 # it learns only from trials that have ended
  budget: {trials: 40, time_s: 14400}
