# Population-based training: every 15,000 steps the worst quarter copies from the best, and changes its values a little.
extends: quick
compute: {threads: 1}
sweep:
  search: random
  space:
    ppo.lr: {low: 1.0e-4, high: 3.0e-3, log: true}
    ppo.entropy_weight: {low: 0, high: 0.02}
  scheduler: pbt
  pbt: {every_steps: 15000}
  budget: {trials: 8}
