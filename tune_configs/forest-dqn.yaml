# RLlib's DQN learns to cross unseen forests by depth, choosing among nine moves.
kind: rllib
algorithm: DQN
scenario: forest
scenario.action: {kind: discrete}
reward:
  crash: -30
reward_scale: 0.2
rllib:
  gamma: 0.97
  n_step: 3
  lr: 1.0e-3
  epsilon: [[0, 1.0], [10000, 0.05]]
  target_network_update_freq: 1000
  train_batch_size_per_learner: 128
  rollout_fragment_length: 8
  training_intensity: 8 # each step is replayed this often
  num_steps_sampled_before_learning_starts: 2000
  replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 200000}
  model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu}
compute:
  worlds: 16
stop:
  env_steps: 60000
