# Four ways of learning `swarm`, beside a script that uses velocity obstacles.
extends: swarm
compute: {threads: 1}
reward: {crowding: -2}
stop: {env_steps: 120000}
sweep:
  seeds: 3
  variants:
    # 64 networks take twice as long for each step, so they get about the same time and not the same steps.
    independent: {network.shared: false, network.critic: own, stop.env_steps: 60000}
    shared: {network.shared: true, network.critic: own}
    mappo: {network.shared: true, network.critic: team}
    memory: {network.shared: true, network.critic: own, network.memory: gru}
    script: {script: velocity-obstacles}
