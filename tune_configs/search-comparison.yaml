# Four ways of learning `search`, beside a script that flies lanes.
extends: search
compute: {threads: 1}
network: {memory: none}
sweep:
  seeds: 3
  variants:
    independent: {network.shared: false, network.critic: own}
    shared: {network.shared: true, network.critic: own}
    mappo: {network.shared: true, network.critic: team}
    memory: {network.shared: false, network.critic: own, network.memory: gru}
    script: {script: lanes}
