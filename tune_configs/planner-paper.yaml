# Table 1 of the Fisheye HVIN paper: a plain Value Iteration Network that learns from moves alone.
kind: planner
network: {iterations: 20, hidden: 150, reward_channels: 1, q_channels: 10, transitions: free}
# A map gives about 137 samples, so these maps hold the table's 456,309, and a batch is one map.
data: {size: 16, maps: 3340, wall_share: 0}
# The table gives no schedule. Without the ramp, gradients through 20 untrained iterations stall the learning.
optimiser: {lr: 0.002, lr_end_share: 1, batch: 128, ramp_share: 0.5, value_weight: 0}
stop: {epochs: 30}
