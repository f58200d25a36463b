"""A pool of episodes that are ready to start, so that a reset is a masked copy of rows."""

import copy
import itertools
from collections.abc import Callable

import numpy as np

from ...core.arrays import Array, is_numpy, to_numpy
from ...core.launch import GridKernel
from ..layouts.layout import Layout
from ..simulators.embedded.simulator import EmbeddedSimulator
from ..state import State

_LANES = 128  # threads that share the copy of one row on a GPU


class LayoutPool:
    """Each slot is one environment of a second state and simulator on the host, in which an episode has begun.

    Resets take the slots in turn, and `refresh` replaces those that come next.
    """

    def __init__(
        self,
        live: tuple[State, EmbeddedSimulator],
        staging: tuple[State, EmbeddedSimulator],
        begin: Callable[[State, int, Layout, np.random.Generator], None] | None,
    ) -> None:
        """`begin` is the mission's hook, if it may run ahead of time."""
        self._live, self._staging, self._begin = live, staging, begin
        self._backend, self.size = live[0].backend, staging[0].shape[0]
        self._cursor = self._backend.make_zeros(1, np.int64)  # counts all resets
        self._layouts: dict[int, tuple[Layout, np.random.Generator]] = {}
        self._arrays: list[Array] = []  # the slots, on the live backend
        self.draw_count = 0
        self.version = 0  # changes whenever an array of the pool or the simulator is reallocated

    @property
    def reset_count(self) -> int:
        return 0 if self._backend.device == "meta" else int(to_numpy(self._cursor)[0])

    def refresh(self, draws: list[tuple[Layout, np.random.Generator]]) -> None:
        """Put `draws` into the slots that the next resets will take."""
        state, simulator = self._staging
        slots = [slot % self.size for slot, _ in zip(itertools.count(self.reset_count), draws)]
        for slot, (layout, rng) in zip(slots, draws, strict=True):
            simulator.reset(slot, layout)
            state.reset_env(slot, layout)
            if self._begin:
                self._begin(state, slot, layout, rng)
            else:
                self._layouts[slot] = layout, rng
        self.draw_count += len(draws)
        staged = [*state.get_episode_arrays(), *simulator.get_episode_arrays()]
        if self._live[1].solids.match_capacity(simulator.solids) or not self._arrays:
            self._arrays = [self._backend.from_numpy(array) for array in staged]
            self.version += 1
        elif self._backend.device:
            indices = self._backend.from_numpy(np.array(slots, np.int64))
            for array, host_array in zip(self._arrays, staged, strict=True):
                array[indices] = self._backend.from_numpy(host_array[slots])

    def reset(self, mask: Array) -> Array:
        """Start the next episodes in the environments of `mask`. Return each one's slot, or -1."""
        xp, (state, simulator) = self._backend.xp, self._live
        counts = xp.cumulative_sum(mask, dtype=self._cursor.dtype)
        slots = xp.where(mask, (self._cursor + counts - 1) % self.size, -1)
        self._cursor += counts[-1:]
        pairs = zip([*state.get_episode_arrays(), *simulator.get_episode_arrays()], self._arrays, strict=True)
        if is_numpy(mask):
            env_indices = np.flatnonzero(mask)
            taken = slots[env_indices]
            for target, source in pairs:
                target[env_indices] = source.take(taken, axis=0)
        else:
            lanes = 1 if self._backend.device == "cpu" else _LANES
            for target, source in pairs:
                if width := target[0].numel():
                    _copy_rows(
                        (len(mask), min(lanes, width)), target.view(-1, width), source.view(-1, width), slots, lanes
                    )
        state.clear_derived()
        return slots

    def get_layout(self, slot: int) -> tuple[Layout, np.random.Generator]:
        """Return a slot's layout, and the random generator as its draw left it."""
        layout, rng = self._layouts[slot]
        return layout, copy.deepcopy(rng)


@GridKernel
def _copy_rows(row: int, lane: int, target: Array, source: Array, slots: Array, lanes: int) -> None:
    slot = slots[row]
    if slot >= 0:
        for column in range(lane, target.shape[1], lanes):
            target[row, column] = source[slot, column]
