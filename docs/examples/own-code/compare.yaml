# The own network against the built-in one. From this directory: skysweep sweep compare.yaml
extends: own.yaml
compute:
  threads: 1
sweep:
  variants:
    pooled: {network.custom: "agents.trunk:PooledTrunk"}
    built-in: {network.custom: null}
