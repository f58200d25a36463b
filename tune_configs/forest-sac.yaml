# RLlib's SAC learns to cross unseen forests by depth.
kind: rllib
algorithm: SAC
scenario: forest
reward:
  crash: -30
reward_scale: 0.2
rllib:
  gamma: 0.97
  n_step: 3
  actor_lr: 1.0e-3
  critic_lr: 1.0e-3
  alpha_lr: 1.0e-3
  initial_alpha: 0.05
  tau: 0.02
  train_batch_size_per_learner: 128
  rollout_fragment_length: 8
  training_intensity: 8 # each step is replayed this often
  num_steps_sampled_before_learning_starts: 2000
  replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 200000}
  model_config:
    fcnet_hiddens: [128, 128]
    fcnet_activation: relu
    fusionnet_hiddens: [128, 128] # the critics' layers, which join the observation and the action
    fusionnet_activation: relu
compute:
  worlds: 16
stop:
  env_steps: 60000
