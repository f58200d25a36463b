"""Means over training episodes that do not depend on the episodes' length or phase.

A mean over the episodes that ended last favours whichever kind ends at that moment, and environments that start
together stay in phase. So each step is counted by its episode's age, running episodes included, and the mean is put
together from the chance of ending at each age: the Aalen-Johansen estimator.
"""

from collections.abc import Mapping

import numpy as np

from ...core.arrays import Array, Backend, FloatArray, add_rows, cast_like, get_constant, is_numpy, to_numpy
from ..state import State

Sums = dict[str, FloatArray]
"""By name, (ages, values): sums over the episodes that reached each age (`REACHED`) or ended at it (the others)."""

REACHED, ENDED, SUCCESS, OUTCOMES, REWARDS, UAVS = "reached", "ended", "success", "outcomes", "rewards", "uavs"
FIGURE = "figure/"  # the prefix of a mission's own metrics
MAX_UAV_CURVES = 16  # a larger team gets no metrics for each UAV
_WINDOW = 100  # episodes that are remembered at each age, unless one update brings more
_MAX_UNRESOLVED = 0.05  # with more episodes than this outliving every age seen so far, there is no estimate


class EpisodeCounter:
    """Adds up episodes on the device."""

    def __init__(self, max_steps: int, env_count: int, backend: Backend) -> None:
        self._age_count, self._backend, self._sums = max_steps + 1, backend, dict[str, Array]()
        self._ones = backend.make_zeros((env_count, 1)) + 1

    def count(self, name: str, ages: Array, mask: Array, values: Array | None = None) -> None:
        """Add `values` (worlds, k), or 1, for the environments in `mask`."""
        values = self._ones if values is None else values
        if name not in self._sums:
            self._sums[name] = self._backend.make_zeros((self._age_count, values.shape[1]))
        add_rows(self._sums[name], ages, values, mask)

    def count_episodes(
        self, ages: Array, done: Array, state: State, success: list[Array], returns: Array, figures: Mapping[str, Array]
    ) -> None:
        """Add the episodes that have just ended. `success` is the team's, then each group's."""
        xp, arrays = state.xp, [state.outcome, state.steps, state.succeeded, returns.sum(axis=0), returns.sum(axis=2).T]
        arrays += [xp.stack(success, axis=1), *figures.values()]
        if is_numpy(done):  # few rows are done
            rows = np.flatnonzero(done)
            arrays, ages, done = [array[rows] for array in arrays], ages[rows], done[rows]
        outcome, steps, succeeded, uav_returns, term_returns, successes, *figure_values = arrays
        self.count(ENDED, ages, done, self._ones[: len(done)])
        self.count(SUCCESS, ages, done, successes)
        codes = get_constant(tuple(range(len(state.outcomes.names))), outcome)
        self.count(OUTCOMES, ages, done, (outcome[..., None] == codes).sum(axis=1))
        self.count(REWARDS, ages, done, term_returns)
        if state.shape[1] <= MAX_UAV_CURVES:
            columns = [cast_like(array, uav_returns) for array in (succeeded, uav_returns, steps)]
            self.count(UAVS, ages, done, xp.concat(columns, axis=1))
        for name, values in zip(figures, figure_values, strict=True):
            values = cast_like(values, uav_returns)
            pairs = xp.stack([values, xp.ones_like(values)], axis=1)  # the sum, and the count of finite values
            self.count(FIGURE + name, ages, done & xp.isfinite(values), pairs)

    def pop_sums(self) -> Sums:
        sums = {name: to_numpy(array).astype(float) for name, array in self._sums.items()}
        for array in self._sums.values():
            array[...] = 0
        return sums


class EpisodeMeans:
    def __init__(self, sums: Mapping[str, FloatArray] | None = None) -> None:
        self.sums: Sums = dict(sums or {})

    def add(self, sums: Mapping[str, FloatArray]) -> None:
        if REACHED not in sums:
            return
        if any(self.sums[name].shape != sums[name].shape for name in sums.keys() & self.sums.keys()):
            self.sums = {}  # they are of another scenario
        remembered = self.sums.get(REACHED, 0.0)
        decay = np.clip((_WINDOW - sums[REACHED]) / np.maximum(remembered, 1), 0, 1)
        self.sums = {name: self.sums.get(name, 0.0) * decay + sums.get(name, 0.0) for name in {**self.sums, **sums}}

    def compute_means(self) -> dict[str, FloatArray] | None:
        """Return the mean of each name's values over episodes, or None while too few have had time to end."""
        if ENDED not in self.sums:
            return None
        reached = np.maximum(self.sums[REACHED][:, 0], 1e-9)
        survival = np.cumprod(np.concatenate([[1], np.clip(1 - self.sums[ENDED][:, 0] / reached, 0, 1)]))
        if survival[-1] > _MAX_UNRESOLVED:
            return None
        weights = survival[:-1] / reached / (1 - survival[-1])
        means = {name: weights @ values for name, values in self.sums.items() if name != REACHED}
        return means | {ENDED: (weights * np.arange(len(weights))) @ self.sums[ENDED]}  # the mean length
