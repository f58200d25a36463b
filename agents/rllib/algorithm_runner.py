"""Wraps an RLlib algorithm, and exposes its state as named tensors. RLlib's own checkpoints are pickles."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME, NUM_ENV_STEPS_TRAINED_LIFETIME
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from torch import Tensor
from torch.optim import Optimizer

from ...core.errors import SkysweepError
from ..optimizer_state import get_named_moments, load_moments
from ..policies.rllib.private_api import build_algorithm
from .replay_checkpoint import load_episodes, save_episodes

Tensors = dict[str, Tensor]
_KL_COEFFICIENT = ":kl_coeff"  # absent from the checkpoints of earlier releases
_STEPS = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME


def require_ray() -> None:
    """RLlib would start a Ray of its own, with a dashboard and a cloud probe."""
    if not ray.is_initialized():
        raise SkysweepError("RLlib needs Ray; train it with `skysweep train`, or inside `ray_session()`")


class AlgorithmRunner:
    """Starts at `steps`, which its schedules follow, with the replay buffer that `save_replay_buffer` wrote."""

    def __init__(
        self, settings: AlgorithmConfig, workdir: Path, steps: int = 0, replay_path: Path | None = None
    ) -> None:
        require_ray()
        warmup_steps = getattr(settings, "num_steps_sampled_before_learning_starts", None)
        if warmup_steps is not None and not replay_path:  # earlier releases stored no buffer
            settings.update_from_dict({"num_steps_sampled_before_learning_starts": warmup_steps + steps})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")  # RLlib registers each env under one name
            self._algorithm: Any = build_algorithm(workdir, settings.debugging(log_level="ERROR"))
        self._learner = next(iter(self._algorithm.learner_group.foreach_learner(lambda learner: learner))).get()
        self.modules: dict[str, Any] = dict(self._learner.module.items())  # by RLlib's name for each policy
        self._replay_buffer = getattr(self._algorithm, "replay_buffer", self._algorithm.local_replay_buffer)
        if self._replay_buffer is not None:
            self._replay_buffer.rng = np.random.default_rng(settings.seed)  # RLlib does not seed it
            if replay_path:
                self._replay_buffer.add(list(load_episodes(replay_path, settings.policy_mapping_fn)))
        if steps:
            logger = MetricsLogger()  # the counter accepts only values from another logger
            logger.log_value(NUM_ENV_STEPS_SAMPLED_LIFETIME, steps, reduce="lifetime_sum", with_throughput=True)
            self._algorithm.metrics.aggregate([logger.reduce()], key=ENV_RUNNER_RESULTS)
            self._algorithm.env_runner.set_state({NUM_ENV_STEPS_SAMPLED_LIFETIME: steps})
            if ratio := getattr(settings, "training_ratio", None):  # or DreamerV3 would repeat all updates so far
                self._algorithm.metrics.log_value(
                    NUM_ENV_STEPS_TRAINED_LIFETIME, int(steps * ratio), reduce="lifetime_sum"
                )

    @property
    def steps(self) -> int:
        return int(self._algorithm.metrics.peek(_STEPS, default=0))

    def iterate(self) -> dict[str, Any]:
        """Run one RLlib iteration and return its results."""
        try:
            result = self._algorithm.train()
        except RuntimeError as error:
            raise (error.__cause__ or error) from None  # RLlib hides an env's error behind one without a message
        if not all(tensor.isfinite().all() for module in self.modules.values() for tensor in module.parameters()):
            raise FloatingPointError(f"the weights are not finite after {self.steps:,} steps; lower the learning rate")
        return result

    def get_state(self) -> Tensors:
        """Return all networks, the optimisers' moments, SAC's temperature and the adaptive KL coefficients."""
        tensors = dict(self._iter_variables())
        for name, optimiser in self._iter_optimisers():
            tensors |= get_named_moments(optimiser, name)
        return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}

    def set_state(self, tensors: Mapping[str, Tensor]) -> None:
        with torch.no_grad():
            for name, variable in self._iter_variables():
                variable.copy_(tensors.get(name, variable) if name.endswith(_KL_COEFFICIENT) else tensors[name])
        for name, optimiser in self._iter_optimisers():
            load_moments(optimiser, name, tensors)
        self.share_weights()

    def share_weights(self) -> None:
        """Copy the weights of `modules` to the env runner."""
        self._algorithm.env_runner.module.set_state(self._get_inference_weights())

    def save_replay_buffer(self, path: Path) -> None:
        """Write nothing if the algorithm has no buffer."""
        if self._replay_buffer is not None:
            save_episodes(self._replay_buffer.episodes, path)

    def close(self) -> None:
        self._algorithm.stop()

    def _get_inference_weights(self) -> dict[str, Any]:
        weights = self._learner.module.get_state(inference_only=True)
        return weights if self._algorithm.config.is_multi_agent else next(iter(weights.values()))

    def _iter_optimisers(self) -> Iterator[tuple[str, Optimizer]]:
        for policy in self.modules:
            yield from (
                (f"{policy}.{name}", optimiser) for name, optimiser in self._learner.get_optimizers_for_module(policy)
            )

    def _iter_variables(self) -> Iterator[tuple[str, Tensor]]:
        for policy, module in self.modules.items():
            yield from module.state_dict(prefix=f"{policy}.").items()
            if hasattr(self._learner, "curr_kl_coeffs_per_module"):
                yield policy + _KL_COEFFICIENT, self._learner.curr_kl_coeffs_per_module[policy]
        network_parameter_ids = {id(parameter) for module in self.modules.values() for parameter in module.parameters()}
        for name, optimiser in self._iter_optimisers():
            parameters = (parameter for group in optimiser.param_groups for parameter in group["params"])
            yield from (
                (f"{name}:{index}", parameter)
                for index, parameter in enumerate(parameters)
                if id(parameter) not in network_parameter_ids
            )
