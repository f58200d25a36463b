# The wide-area planner's Value Iteration Network. The shipped weights came from this file.
kind: planner
network: {iterations: 40, hidden: 16, reward_channels: 2, q_channels: 9, transitions: stochastic}
data: {size: 16, maps: 4000, wall_share: 0.5}
optimiser: {lr: 0.02, batch: 1900}
stop: {epochs: 20}
