"""Many single-UAV environments as a Gymnasium `VectorEnv`, stepped as one batch."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import EzPickle
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ...core.arrays import Array, BoolArray
from ...core.errors import SkysweepError
from ..scene.scenario import Scenario
from ..sensors.sensor_set import EnvObservation, Observation
from ..task.batched_env import StepResult
from .factory import ScenarioLike, as_scenario, open_task, select_uav
from .lockstep import LockstepTask, Transition
from .spaces import OutcomeNames, check_actions, make_observation_space, make_space

_MIN_POOL_SIZE = 256  # layouts on a device
_REFRESH_INTERVAL_STEPS, _MAX_REFRESH_COUNT = 16, 256


class BatchedEnv(VectorEnv[Observation, Array, Array], EzPickle):
    """An environment whose episode has ended resets in the next step, which ignores its action.

    With `device`, the simulator runs there and all arrays are torch tensors. Other keywords are `reward`, `detector`
    and `simulator`, as in a config.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        scenario: ScenarioLike = "forest",
        num_envs: int = 64,
        *,
        uav: int = 0,
        device: Any = None,
        **options: Any,
    ) -> None:
        EzPickle.__init__(self, scenario := as_scenario(scenario), num_envs, uav=uav, device=device, **options)
        if num_envs < 1:
            raise SkysweepError(f"num_envs: expected a positive integer, got {num_envs!r}")
        self.scenario: Scenario = select_uav(scenario, uav)
        self.num_envs = num_envs
        self.device: str | None = None if device is None else str(device)
        task = open_task(self.scenario, num_envs, self.device, **options)
        self._task, self._lockstep, self._group = task, LockstepTask(task), task.groups[0]
        self._step_count: int | None = None  # since the last reset
        self.outcome_names = task.outcomes.names  # by `infos["outcome_index"]`
        self._is_truncation = task.backend.from_numpy(task.outcomes.bootstraps)
        self.single_observation_space = make_observation_space(self._group.scenario.observation_specs)
        self.single_action_space = make_space(task.action_spec)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """An integer `seed` stands for `seed + env_index`. `options["reset_mask"]` selects the environments."""
        seeds, mask = self._parse_seeds(seed), self._parse_reset_mask(options or {})
        super().reset(seed=seeds[0])
        self._step_count = 0
        if not self.device:
            return self._get_observation(self._lockstep.reset(seeds, mask)), {}
        entropy = int(
            np.random.SeedSequence([int(self.np_random.integers(2**63)), *filter(None, seeds)]).generate_state(1)[0]
        )
        self._task.reseed_noise(entropy)
        self._task.enable_auto_reset((entropy,), max(self.num_envs, _MIN_POOL_SIZE))
        return self._get_observation(self._task.step()), {}

    def step(self, actions: Array) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        if self._step_count is None:
            raise ResetNeeded("no episode is running; call reset()")
        self._step_count += 1
        actions = self._task.backend.xp.asarray(actions, device=self.device)
        check_actions(actions, self._task.action_spec, (self.num_envs,), "actions")
        if self.device:
            return self._step_on_device(actions)
        transition = self._lockstep.step({self._group.name: actions[:, None]})
        is_done, outcome = ~transition.acting[:, 0], transition.outcome[:, 0]
        is_truncated = is_done & transition.is_truncation[:, 0]
        infos = {"outcome": np.array(self.outcome_names)[outcome].view(OutcomeNames), "_outcome": outcome > 0}
        infos |= {"outcome_index": outcome, "_outcome_index": outcome > 0}
        return self._get_observation(transition), transition.reward[:, 0], is_done & ~is_truncated, is_truncated, infos

    def close_extras(self, **kwargs: Any) -> None:
        self._task.close()

    def _step_on_device(self, actions: Array) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        if self._step_count and self._step_count % _REFRESH_INTERVAL_STEPS == 0:
            self._task.refresh_layouts(_MAX_REFRESH_COUNT)
        step = self._task.step(actions.detach()[:, None])
        outcome = step.outcome[:, 0].long()
        is_truncated = self._is_truncation[outcome]
        infos = {"outcome_index": outcome, "_outcome_index": outcome > 0}
        return self._get_observation(step), step.reward[:, 0], (outcome > 0) & ~is_truncated, is_truncated, infos

    def _get_observation(self, step: Transition | StepResult) -> Observation:
        xp, arrays = self._task.backend.xp, step.observations[self._group.name]
        return EnvObservation.from_mapping(
            {name: xp.asarray(values[:, 0], copy=True) for name, values in arrays.items()}, step.started
        )

    def _parse_seeds(self, seed: Any) -> list[int | None]:
        if seed is None or isinstance(seed, Integral):
            return [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise SkysweepError(f"seed: expected an integer or a list of {self.num_envs}, got a list of {len(seed)}")
        return [None if value is None else int(value) for value in seed]

    def _parse_reset_mask(self, options: dict[str, Any]) -> BoolArray | None:
        if "reset_mask" not in options:
            return None
        if self.device:
            raise SkysweepError(f"reset_mask: is not supported with device={self.device!r}")
        mask = np.asarray(options["reset_mask"])
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise SkysweepError(
                f"reset_mask: expected {self.num_envs} booleans, got {mask.dtype} of shape {mask.shape}"
            )
        if self._step_count is None and not mask.all():
            raise ResetNeeded("reset_mask: expected a reset of all environments first")
        return mask
