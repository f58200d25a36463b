"""Recording of evaluation episodes, in memory that does not grow with their number."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import FloatArray
from ...envs.task.batched_env import Episode, StepResult, Task

SAMPLE_COUNT = 30  # trajectories are kept for this many failures and as many successes
DETAILED_FAILURE_COUNT = 3
MAX_TRACK_BYTES = 48 << 20
_SPOOL_BYTES = 256 << 10  # for each running episode; a longer recording moves to a temporary file


@dataclass(frozen=True)
class EpisodeTrajectory:
    """`rows` and `details` are structured arrays with an element for each step, starting at step 0.

    The fields of `rows` are (uavs, ...): `position`, `aims` (the goal or target, or NaN), `velocity`, `attitude` (roll,
    pitch and yaw in radians) and `applied_action` (of the step that led here). `poses` is (solids, 4).
    `details` has `reward_terms`, `value` and `box`, and each observation as `GROUP/SENSOR`.
    A UAV's values are undefined after its last step, except that its position stays constant.
    """

    episode: Episode
    rows: NDArray[Any]
    details: NDArray[Any] | None = None

    @property
    def track(self) -> FloatArray:
        return self.rows["position"]

    @property
    def actions(self) -> FloatArray:
        """(steps + 1, uavs, size): the action chosen at each step, which is NaN from a UAV's last step on."""
        is_acting = np.arange(len(self.rows))[:, None] < self.episode.steps
        return np.where(is_acting[..., None], np.roll(self.rows["applied_action"], -1, axis=0), np.nan)


@dataclass(frozen=True)
class RecordingOptions:
    """Which trajectories to keep, in addition to the first `SAMPLE_COUNT` failures and successes."""

    detailed_indices: tuple[int, ...] = ()  # episodes that keep `details`, as those of `select_default_episodes` do
    max_bytes: float = MAX_TRACK_BYTES  # all trajectories are kept while their `rows` total at most this


@dataclass
class TrajectoryStore:
    """The trajectories that `options` selects, by episode index."""

    options: RecordingOptions
    trajectories: dict[int, EpisodeTrajectory] = field(default_factory=dict)
    _byte_count: float = 0
    _detailed_indices: set[int] = field(default_factory=set)

    def add(self, index: int, trajectory: EpisodeTrajectory) -> None:
        self.trajectories[index] = trajectory
        self._byte_count += trajectory.rows.nbytes
        if trajectory.details is not None:
            candidates = self._detailed_indices | {index}
            self._detailed_indices = self._select(candidates, DETAILED_FAILURE_COUNT, 1)
            for other in candidates - self._detailed_indices:
                self.trajectories[other] = replace(self.trajectories[other], details=None)
        if self._byte_count > self.options.max_bytes:
            selected = self._select(self.trajectories, SAMPLE_COUNT, SAMPLE_COUNT)
            self.trajectories = {index: self.trajectories[index] for index in selected}

    def merge(self, other: TrajectoryStore) -> None:
        for index, trajectory in other.trajectories.items():
            self.add(index, trajectory)
        if other._byte_count > other.options.max_bytes:
            self._byte_count = math.inf

    def _select(self, indices: Iterable[int], failure_count: int, success_count: int) -> set[int]:
        successes = {index: self.trajectories[index].episode.success for index in sorted(indices)}
        failed, succeeded = ([index for index, value in successes.items() if value == key] for key in (False, True))
        requested = successes.keys() & self.options.detailed_indices
        return {*failed[:failure_count], *succeeded[:success_count], *requested}


class StepRecorder:
    """Appends each step of a task's running episodes to a spool for each environment."""

    def __init__(self, task: Task, records_details: bool) -> None:
        self._task, self._records_details = task, records_details
        self._spools = [SpooledTemporaryFile(_SPOOL_BYTES) for _ in range(task.shape[0])]  # noqa: SIM115
        self._dtype: np.dtype[Any] | None = None

    def record_step(self, step: StepResult, values: FloatArray | None) -> None:
        """`values` (envs, uavs) are the critics' estimates for this step's observations, if there are any."""
        env_indices = np.flatnonzero(step.started | step.moved.any(axis=1))
        if not len(env_indices):
            return
        sections = {"rows": self._get_row_arrays(), "details": self._get_detail_arrays(step, values)}
        if self._dtype is None:
            self._dtype = np.dtype([(name, _make_dtype(arrays)) for name, arrays in sections.items()])
        records = np.empty(len(env_indices), self._dtype)
        for section, arrays in sections.items():
            for name, array in arrays.items():
                records[section][name] = array[env_indices]
        for env_index in np.flatnonzero(step.started).tolist():
            self._spools[env_index].seek(0)
        for env_index, record in zip(
            env_indices.tolist(), records.view(np.uint8).reshape(len(records), -1), strict=True
        ):
            self._spools[env_index].write(record)

    def read_trajectory(self, episode: Episode) -> EpisodeTrajectory:
        """Return the recording of an episode that has just finished."""
        spool = self._spools[episode.world]
        size = spool.tell()
        spool.seek(0)
        records = np.frombuffer(spool.read(size), self._dtype)
        return EpisodeTrajectory(episode, records["rows"].copy(), records["details"] if self._records_details else None)

    def close(self) -> None:
        for spool in self._spools:
            spool.close()

    def _get_row_arrays(self) -> dict[str, NDArray[Any]]:
        state = self._task.state
        return {
            "position": state.position,
            "aims": self._task.get_aims(),
            "poses": state.poses,
            "velocity": state.velocity.astype(np.float32),
            "attitude": self._task.get_attitude().astype(np.float32),
            "applied_action": state.action.reshape(*state.shape, -1).astype(np.float32),
        }

    def _get_detail_arrays(self, step: StepResult, values: FloatArray | None) -> dict[str, NDArray[Any]]:
        if not self._records_details:
            return {}
        return {
            "reward_terms": np.moveaxis(step.reward_terms * step.moved, 0, -1).astype(np.float32),
            "value": np.full(self._task.shape, np.nan, np.float32) if values is None else values,
            "box": self._task.state.box,
        } | {f"{group}/{name}": array for group, arrays in step.observations.items() for name, array in arrays.items()}


def _make_dtype(arrays: Mapping[str, NDArray[Any]]) -> np.dtype[Any]:
    return np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
