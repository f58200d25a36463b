# The Fisheye HVIN paper's DQN baseline (Table 5), trained in one 16x16 map. Try also maps=5 and size=200.
kind: dqn
size: 16
maps: 1
epsilon: 0.1
lr: 0.0001
batch: 10
stop: {env_steps: 16000} # the paper trains for 10,000 episodes, which is some 150,000 moves
