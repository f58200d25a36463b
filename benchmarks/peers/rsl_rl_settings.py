"""rsl_rl's settings for one of our configs."""


def make_settings(config):
    ppo = config.ppo
    layers = {"class_name": "MLPModel", "hidden_dims": list(config.network.hidden), "activation": "relu"}
    return {
        "num_steps_per_env": config.batch // config.worlds,
        "save_interval": 10**9,
        "check_for_nan": False,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": layers | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.6}},
        "critic": dict(layers),
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": ppo.epochs,
            "num_mini_batches": config.batch // ppo.minibatch,
            "learning_rate": ppo.lr,
            "gamma": ppo.gamma,
            "lam": ppo.gae_lambda,
            "schedule": "fixed",
            "use_clipped_value_loss": False,
        },
    }
