"""Our batched simulator with flat observations, which is the quickest form in which a peer can take it."""

from functools import partial

import numpy as np

from skysweep.cluster.config import load_config
from skysweep.envs import vector_env
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator

ours = load_config("forest").trial
SIZE = sum(spec.size for spec in ours.input_specs.values())


class FlatForest:
    def __init__(self, worlds, threads):
        simulator = partial(EmbeddedSimulator, threads=threads)
        self.env = vector_env(ours.for_training().scenario, worlds, reward=ours.reward, simulator=simulator)

    def reset(self):
        return self.flatten_observation(self.env.reset(seed=0)[0])

    def step(self, actions):
        seen, rewards, terminated, truncated, _ = self.env.step(actions)
        return self.flatten_observation(seen), rewards * ours.ppo.reward_scale, terminated, truncated

    def flatten_observation(self, seen):
        parts = [
            (seen[name] / np.float32(spec.scale)).reshape(-1, spec.size) for name, spec in ours.input_specs.items()
        ]
        return np.concatenate(parts, axis=1)
