"""Stable-Baselines3's PPO on the Gymnasium env, with the `throughput` network (as Conv2d) and settings.

Arguments: torch threads. Prints UAV steps per second.
"""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from skysweep.agents.networks.backbones import FusionTrunk
from skysweep.cluster.config import load_config
from skysweep.envs import gym_env

ours = load_config("throughput").trial


class Trunk(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, ours.network.hidden[-1])
        self.trunk = FusionTrunk(ours.network, ours.input_specs)
        self.trunk.image.forward = self.trunk.image.run_conv2d

    def forward(self, seen):
        return self.trunk(self.trunk.prepare(seen))


torch.set_num_threads(int(sys.argv[1]))
ppo = ours.ppo
model = PPO(
    "MultiInputPolicy",
    DummyVecEnv([gym_env] * ours.worlds),
    learning_rate=ppo.lr,
    n_steps=ppo.batch // ours.worlds,
    batch_size=ppo.minibatch,
    n_epochs=ppo.epochs,
    gamma=ppo.gamma,
    gae_lambda=ppo.gae_lambda,
    clip_range=ppo.clip,
    policy_kwargs={"features_extractor_class": Trunk, "net_arch": [], "normalize_images": False},
)
model.learn(ppo.batch)
steps, began = 5 * ppo.batch, time.perf_counter()
model.learn(steps)
print(json.dumps({"uav_steps_per_s": steps / (time.perf_counter() - began)}))
