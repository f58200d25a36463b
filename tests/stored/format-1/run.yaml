# The config with which sweeps/kept was begun.
scenario: open-field
detector: truth
network: {channels: [4, 6, 8], hidden: [16]}
ppo: {batch: 64, minibatch: 32, epochs: 2}
compute: {worlds: 4}
evaluation: {episodes: 4, detector: truth, pictures: false}
stop: {env_steps: 128}
