"""Train a swarm with BenchMARL's MAPPO, and score it on the episodes that skysweep's own teams fly."""

import sys
import tempfile

import numpy as np
import supersuit
import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import PettingZooClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import MlpConfig
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.envs import ExplorationType, PettingZooWrapper, set_exploration_type

from skysweep import evaluate
from skysweep.envs import parallel_env
from skysweep.envs.scene.scenario import load_scenario

SCENARIO = load_scenario("swarm").changed({"mission.uavs": 8})
SPECS = SCENARIO.observation_specs
steps, episodes = map(int, sys.argv[1:] or (30_000, 200))


def as_vector(observation, batch=()):
    """BenchMARL's dense layers take one vector for each UAV, and learn best from values of about unit size."""
    parts = [(observation[name] / spec.scale).reshape(*batch, -1) for name, spec in SPECS.items()]
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def make_env():
    vector = spaces.Box(-np.inf, np.inf, (sum(spec.size for spec in SPECS.values()),), np.float32)
    env = parallel_env(SCENARIO, keep_agents=True)
    return PettingZooWrapper(supersuit.observation_lambda_v0(env, lambda own, _: as_vector(own), lambda _: vector))


class Swarm(PettingZooClass):
    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return make_env

    def supports_continuous_actions(self):
        return True


config, layers = ExperimentConfig.get_from_yaml(), MlpConfig.get_from_yaml()
config.max_n_frames, config.on_policy_collected_frames_per_batch = steps, min(steps, 1000)
config.on_policy_n_envs_per_worker, config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = 1, 4, 100
config.lr, config.gamma, config.evaluation, config.loggers, config.create_json = 1e-3, 0.97, False, [], False
with tempfile.TemporaryDirectory() as config.save_folder:
    task = Swarm("swarm", {"max_cycles": SCENARIO.max_steps})
    experiment = Experiment(task, MappoConfig.get_from_yaml(), layers, seed=0, config=config)
    experiment.run()


class Pilots:
    def __init__(self, scenario, n_worlds):
        self.shape = n_worlds, len(scenario.uav_names)

    def act(self, step):
        team = TensorDict({"observation": as_vector(step.observation, self.shape)}, self.shape)
        with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
            return experiment.policy(TensorDict({"uav": team}, self.shape[:1]))["uav", "action"].numpy()


print(evaluate(Pilots, scenario=SCENARIO, episodes=episodes))
