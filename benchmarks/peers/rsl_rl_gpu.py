"""rsl_rl's PPO on `forest`, with our simulator on tensors and our batch and layers. On a GPU, the simulator's step is
replayed as a CUDA graph, so that rsl_rl gets it at full speed.

Arguments: the device, then config overrides. Prints UAV steps per second.
"""

import json
import sys
import time

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from rsl_rl_settings import make_settings
from tensordict import TensorDict

from skysweep.cluster.config import load_config
from skysweep.envs.task.batched_env import Task

ITERATIONS = 12


class TensorForest(VecEnv):
    def __init__(self, config, device):
        self.config, self.task = config, Task(config.for_training().get_task_config(), config.worlds, device=device)
        self.num_envs, self.num_actions, self.device, self.cfg = config.worlds, 4, device, {}
        self.max_episode_length = config.scenario.max_steps
        self.episode_length_buf = torch.zeros(config.worlds, device=device)
        self.scales = {name: torch.tensor(spec.scale, device=device) for name, spec in config.input_specs.items()}
        self.bootstraps = self.task.backend.from_numpy(self.task.outcomes.bootstraps)
        self.actions, self.graph = torch.zeros(config.worlds, 1, 4, device=device), None
        self.task.enable_auto_reset((0,), min(config.worlds, 2048))
        self.task.step()
        self.results = self.run_step()
        if device == "cuda":
            self.graph = torch.cuda.CUDAGraph()
            self.graph.register_generator_state(self.task.rng.generator)
            with torch.cuda.graph(self.graph):
                self.results = self.run_step()
            self.graph.replay()

    def run_step(self):
        step = self.task.step(self.actions)
        inputs = torch.cat([(step.observation[name] / scale).flatten(1) for name, scale in self.scales.items()], dim=1)
        outcome = step.outcome[:, 0]
        return inputs, step.reward[:, 0] * self.config.ppo.reward_scale, outcome != 0, self.bootstraps[outcome]

    def get_observations(self):
        return TensorDict({"policy": self.results[0].clone()}, batch_size=[self.num_envs])

    def step(self, actions):
        self.actions.copy_(actions[:, None])
        if self.graph:
            self.graph.replay()
        else:
            self.results = self.run_step()
        _, rewards, done, truncated = self.results
        return self.get_observations(), rewards, done, {"time_outs": truncated}


device, config = sys.argv[1], load_config("forest", sys.argv[2:]).trial
runner = OnPolicyRunner(TensorForest(config, device), make_settings(config), device=device)
runner.learn(2)
start = time.perf_counter()
runner.learn(ITERATIONS)
print(json.dumps({"uav_steps_per_s": ITERATIONS * config.batch / (time.perf_counter() - start)}))
