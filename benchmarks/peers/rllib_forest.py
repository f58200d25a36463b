"""Stock RLlib's PPO on `forest`, with our batched simulator as its vector env, and our batch and layers.

Arguments: env runners. Prints UAV steps per second.
"""

import json
import sys
import tempfile
import time

from forest_envs import ours

from skysweep.cluster.ray.session import ray_session

ITERATIONS = 3


def main(runners: int) -> None:
    import gymnasium
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env
    from ray.tune.trainable import trainable

    from skysweep.envs import vector_env

    def make_vector_env(config):
        return gymnasium.wrappers.vector.FlattenObservation(vector_env("forest", config["num_envs"]))

    register_env("forest", make_vector_env)
    ppo, worlds = ours.ppo, ours.worlds // max(runners, 1)
    layers = {"fcnet_hiddens": list(ours.network.hidden), "fcnet_activation": "relu", "vf_share_layers": False}
    config = (
        PPOConfig()
        .environment("forest", env_config={"num_envs": worlds}, disable_env_checking=True)
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=worlds)
        .env_runners(gym_env_vectorize_mode="vector_entry_point")
        .rl_module(model_config=layers)
        .training(gamma=ppo.gamma, lambda_=ppo.gae_lambda, lr=ppo.lr, use_kl_loss=False)
        .training(train_batch_size_per_learner=ours.batch, minibatch_size=ppo.minibatch, num_epochs=ppo.epochs)
    )
    with tempfile.TemporaryDirectory() as trainable.DEFAULT_STORAGE_PATH:
        algorithm = config.build_algo()
        before, began = algorithm.train()["num_env_steps_sampled_lifetime"], time.perf_counter()
        after = [algorithm.train() for _ in range(ITERATIONS)][-1]["num_env_steps_sampled_lifetime"]
        print(json.dumps({"uav_steps_per_s": float(after - before) / (time.perf_counter() - began)}))
        algorithm.stop()


if __name__ == "__main__":
    with ray_session():
        main(int(sys.argv[1]))
