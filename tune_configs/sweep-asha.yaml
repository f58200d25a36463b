# Random search. ASHA ends the worse half after 30% of the steps, and again after 60%.
extends: quick
compute: {threads: 1}
sweep:
  search: random
  space:
    ppo.lr: {low: 1.0e-4, high: 3.0e-3, log: true}
    ppo.epochs: {low: 2, high: 6}
    ppo.clip: {low: 0.1, high: 0.4}
  scheduler: asha
  asha: {grace_share: 0.3, reduction: 2}
  budget: {trials: 16}
