"""PPO for teams: sampling, updates and the trial that runs them."""
