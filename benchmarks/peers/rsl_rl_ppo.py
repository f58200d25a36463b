"""rsl_rl's PPO on `forest`, with our simulator, batch and layers. Its critic always has layers of its own.

Arguments: torch threads. Prints UAV steps per second.
"""

import json
import sys
import time

import numpy as np
import torch
from forest_envs import FlatForest, ours
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from rsl_rl_settings import make_settings
from tensordict import TensorDict

ITERATIONS = 12


class Forest(VecEnv):
    def __init__(self, threads):
        self.env = FlatForest(ours.worlds, threads)
        self.num_envs, self.num_actions, self.device, self.cfg = ours.worlds, 4, "cpu", {}
        self.max_episode_length, self.episode_length_buf = ours.scenario.max_steps, torch.zeros(ours.worlds)
        self.seen = self.env.reset()

    def get_observations(self):
        return TensorDict({"policy": torch.from_numpy(self.seen)}, batch_size=[self.num_envs])

    def step(self, actions):
        self.seen, rewards, terminated, truncated = self.env.step(actions.numpy())
        rewards, ended = torch.from_numpy(rewards.astype(np.float32)), torch.from_numpy(terminated | truncated)
        return self.get_observations(), rewards, ended, {"time_outs": torch.from_numpy(truncated)}


torch.set_num_threads(threads := int(sys.argv[1]))
runner = OnPolicyRunner(Forest(threads), make_settings(ours))
runner.learn(2)
began = time.perf_counter()
runner.learn(ITERATIONS)
print(json.dumps({"uav_steps_per_s": ITERATIONS * ours.batch / (time.perf_counter() - began)}))
