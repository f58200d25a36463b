"""BenchMARL's MAPPO on `swarm`, with our simulator stepped as one batch, our layers and the settings of `swarm`.

Its critic has our critic's layers and true state, but not the actor's features, which spares it a little work.
Arguments: torch threads, then batches to time. Prints UAV steps per second.
"""

import itertools
import json
import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import TaskClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models.common import Model, ModelConfig
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from skysweep.agents.networks import cpu_kernels
from skysweep.agents.networks.backbones import FusionTrunk
from skysweep.agents.networks.critics import compute_critic_inputs
from skysweep.agents.networks.layers import make_mlp
from skysweep.cluster.config import load_config
from skysweep.envs.task.batched_env import Task

# TorchRL calls the layers under vmap, which the CPU kernels do not support, so they run as torch's own operations.
cpu_kernels.is_supported = lambda tensor: False

ours = load_config("swarm").trial.for_training()
SPECS, UAVS, WARM_UP = ours.input_specs, len(ours.scenario.uav_names), 2


class Worlds(EnvBase):
    flown = 0  # UAV steps

    def __init__(self, worlds):
        super().__init__(batch_size=(worlds,))
        self.task, self.seeds, fleet = Task(ours.get_task_config(), worlds), itertools.count(), (worlds, UAVS)

        def make_team_spec(**specs):
            return Composite(uavs=Composite(specs, shape=fleet), shape=(worlds,))

        shapes = {name: spec.shape for name, spec in SPECS.items()} | {"truth": self.truth().shape[2:]}
        self.observation_spec = make_team_spec(**{name: Unbounded((*fleet, *shape)) for name, shape in shapes.items()})
        self.action_spec = make_team_spec(action=Bounded(-1, 1, (*fleet, 3)))
        self.reward_spec = make_team_spec(reward=Unbounded((*fleet, 1)))
        self.done_spec = Categorical(2, (worlds, 1), dtype=torch.bool)

    def truth(self):
        return compute_critic_inputs(ours.scenario.mission, True, self.task.state)

    def make_tensordict(self, step, **more):
        arrays = step.observation | {"truth": self.truth()} | more
        team = TensorDict({name: torch.from_numpy(values) for name, values in arrays.items()}, self.task.shape)
        done = torch.from_numpy(~step.acting.any(axis=1, keepdims=True))
        return TensorDict({"uavs": team, "done": done, "terminated": done.clone()}, self.batch_size)

    def _reset(self, tensordict=None):
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        for world in range(len(self.task.state.steps)) if chosen is None else np.flatnonzero(chosen).tolist():
            self.task.begin(world, next(self.seeds))
        return self.make_tensordict(self.task.step())

    def _step(self, tensordict):
        step = self.task.step(tensordict["uavs", "action"].numpy())
        Worlds.flown += int(step.moved.sum())
        return self.make_tensordict(step, reward=(step.reward[..., None] * ours.ppo.reward_scale).astype(np.float32))

    def _set_seed(self, seed):
        self.seeds = itertools.count(seed)


class Swarm(TaskClass):
    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return lambda: Worlds(num_envs)

    def supports_continuous_actions(self):
        return True

    def supports_discrete_actions(self):
        return False

    def max_steps(self, env):
        return ours.scenario.max_steps

    def has_render(self, env):
        return False

    def group_map(self, env):
        return {"uavs": ours.scenario.uav_names}

    def observation_spec(self, env):
        return env.full_observation_spec_unbatched

    def action_spec(self, env):
        return env.full_action_spec_unbatched

    def info_spec(self, env):
        return None

    state_spec = action_mask_spec = info_spec

    @staticmethod
    def env_name():
        return "skysweep"


class Layers(Model):
    """One set of weights for all UAVs, as the actor or as the critic."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        hidden, known = ours.network.hidden, self.input_spec["uavs", "truth"].shape[-1]
        self.trunk = make_mlp(known, *hidden) if self.is_critic else FusionTrunk(ours.network, SPECS)
        self.head = torch.nn.Linear(hidden[-1], self.output_leaf_spec.shape[-1])

    def _forward(self, tensordict):
        team = tensordict["uavs"]
        if self.is_critic:
            features = self.trunk(team["truth"])
        else:
            rows = {name: team[name].reshape(-1, *spec.shape) for name, spec in SPECS.items()}
            features = self.trunk(self.trunk.prepare(rows)).view(*team.shape, -1)
        return tensordict.set(self.out_key, self.head(features))


@dataclass
class LayersConfig(ModelConfig):
    @staticmethod
    def associated_class():
        return Layers


class Stopwatch(Callback):
    def __init__(self):
        super().__init__()
        self.laps = []

    def on_train_end(self, training_td, group):
        self.laps.append((Worlds.flown, time.perf_counter()))


def experiment(batches, directory, stopwatch):
    ppo, mappo, config = ours.ppo, MappoConfig.get_from_yaml(), ExperimentConfig.get_from_yaml()
    # Unshared, it asks the critic for a value for each UAV, as ours gives. `Layers` still has one set of weights.
    mappo.share_param_critic, mappo.use_tanh_normal = False, False
    mappo.lmbda, mappo.clip_epsilon, mappo.critic_coef = ppo.gae_lambda, ppo.clip, ppo.value_weight
    config.lr, config.gamma, config.clip_grad_val = ppo.lr, ppo.gamma, ppo.grad_clip
    config.on_policy_collected_frames_per_batch, config.on_policy_n_envs_per_worker = ours.batch, ours.worlds
    config.on_policy_minibatch_size, config.on_policy_n_minibatch_iters = ppo.minibatch // UAVS, ppo.epochs
    config.max_n_iters, config.max_n_frames = WARM_UP + batches, None
    config.evaluation, config.loggers, config.create_json, config.save_folder = False, [], False, directory
    return Experiment(Swarm("swarm", {}), mappo, LayersConfig(), 0, config, LayersConfig(), [stopwatch])


if __name__ == "__main__":
    threads, batches = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as directory:
        experiment(batches, directory, stopwatch := Stopwatch()).run()
    steps, seconds = np.subtract(stopwatch.laps[-1], stopwatch.laps[WARM_UP - 1])
    print(json.dumps({"uav_steps_per_s": steps / seconds}))
