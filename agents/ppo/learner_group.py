"""Data-parallel training through RLlib's `LearnerGroup`. Each learner has environments of its own."""

import math
import pickle
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch.distributed
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from torch import Tensor

from ...core.user_code.snapshot import attach_code
from ..config.ppo import FfPpoConfig
from ..policies.team import Team
from ..trial import Surroundings
from .device_checks import check_device
from .learner import LearnerState, PpoLearner, make_batch
from .sampler import Fragment, Sampler, SampleRequest

Metrics = dict[str, dict[str, Tensor]]


class ShardLearner(PpoLearner):
    """Sums over all learners wherever one learner would sum over its batch, so all of them take the same step."""

    def __init__(self, *, config: AlgorithmConfig, module_spec: Any) -> None:
        settings, self._surroundings = pickle.loads(config.learner_config_dict["trial"])
        check_device(settings)
        super().__init__(Team(settings))
        self._sampler: Sampler | None = None
        self._rollouts: dict[str, Any] = {}

    def sum_over_learners(self, tensor: Tensor) -> Tensor:
        torch.distributed.all_reduce(tensor)
        return tensor

    def sample(self, request: SampleRequest) -> Fragment:
        """Collect this learner's part of the batch, and keep the rollouts here."""
        config, rank = self.settings, torch.distributed.get_rank()
        env_count = len(np.array_split(range(config.worlds), config.compute.learners)[rank])
        self._sampler = self._sampler or Sampler(config, self._surroundings, rank, env_count, config.compute.threads)
        fragment = self._sampler.sample(
            replace(request, env_steps=math.ceil(request.env_steps * env_count / config.worlds))
        )
        self._rollouts = fragment.rollouts
        return replace(fragment, rollouts={})

    def train(self, state: LearnerState, timesteps: dict[str, int]) -> tuple[LearnerState, Metrics] | None:
        """Update from `state` on the kept rollouts. The first learner returns the result."""
        self.set_training_state(state)
        metrics = self.update(make_batch(self._rollouts, 0), timesteps=timesteps)
        if torch.distributed.get_rank():
            return None
        return self.get_training_state(), {
            name: {k: v.cpu() for k, v in group.items()} for name, group in metrics.items()
        }

    def close_sampler(self) -> None:
        if self._sampler:
            self._sampler.close()


class RemoteLearners:
    """The trial's own learner holds the state between updates, so a checkpoint does not depend on their number."""

    def __init__(self, config: FfPpoConfig, surroundings: Surroundings) -> None:
        sent = Surroundings(surroundings.workdir, surroundings.simulators, surroundings.inputs)
        algorithm_config = AlgorithmConfig().learners(
            learner_class=ShardLearner,
            learner_config_dict={"trial": pickle.dumps((attach_code(config), sent))},  # RLlib deep-copies its config
            num_learners=config.compute.learners,
            num_cpus_per_learner=config.compute.threads,
            num_gpus_per_learner=config.compute.gpus,
        )
        # Learners inherit the trial's placement group. RLlib would remove one that it was given, and the trial with it.
        self.group = LearnerGroup(config=algorithm_config, module_spec=MultiRLModuleSpec(rl_module_specs={}))

    def start(self, request: SampleRequest) -> partial[list[Fragment]]:
        return partial(self._call_all, "sample", request)

    def update(self, learner: PpoLearner, timesteps: dict[str, int]) -> Metrics:
        state, metrics = next(filter(None, self._call_all("train", learner.get_training_state(), timesteps)))
        learner.set_training_state(state)
        return metrics

    def close(self) -> None:
        self.group.foreach_learner(lambda learner: learner.close_sampler())  # type: ignore[attr-defined]
        self.group.shutdown()

    def _call_all(self, method: str, *arguments: Any) -> list[Any]:
        """A lost learner raises here, and the trial then starts again from its checkpoint."""
        results = list(self.group.foreach_learner(lambda learner: getattr(learner, method)(*arguments)))
        for result in results:
            if not result.ok:
                raise result.get()
        return [result.get() for result in results]
