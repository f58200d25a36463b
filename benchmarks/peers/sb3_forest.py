"""Stable-Baselines3's PPO on `forest`, with our batched simulator, batch and layers.

Arguments: torch threads. Prints UAV steps per second.
"""

import json
import sys
import time

import numpy as np
import torch
from forest_envs import SIZE, FlatForest, ours
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv


class Forest(VecEnv):
    close = set_attr = env_method = env_is_wrapped = None

    def __init__(self, threads):
        self.env = FlatForest(ours.worlds, threads)
        super().__init__(ours.worlds, spaces.Box(-np.inf, np.inf, (SIZE,)), self.env.env.single_action_space)

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    def reset(self):
        return self.env.reset()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        seen, rewards, terminated, truncated = self.env.step(self.actions)
        return seen, rewards, terminated | truncated, [{}] * self.num_envs


torch.set_num_threads(threads := int(sys.argv[1]))
ppo, hidden = ours.ppo, list(ours.network.hidden)
model = PPO(
    "MlpPolicy",
    Forest(threads),
    learning_rate=ppo.lr,
    n_steps=ours.batch // ours.worlds,
    batch_size=ppo.minibatch,
    n_epochs=ppo.epochs,
    gamma=ppo.gamma,
    gae_lambda=ppo.gae_lambda,
    policy_kwargs={"net_arch": {"pi": hidden, "vf": hidden}, "activation_fn": torch.nn.ReLU},
)
model.learn(2 * ours.batch)
steps, began = 12 * ours.batch, time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(json.dumps({"uav_steps_per_s": steps / (time.perf_counter() - began)}))
