"""The solids of a batch of environments, indexed for queries near a point. No simulator is needed."""

from typing import TYPE_CHECKING

import numpy as np

from ...core.arrays import NUMPY, Array, Backend, FloatArray, get_namespace
from ...core.jit import kernel
from ..geometry.primitives import COLOUR, SOLID_COLUMNS, stack_solids
from ..geometry.queries import GeometryBuffers, fill_clearance
from ..geometry.spatial_hash import COUNT, SpatialHash, move_solids
from ..layouts.layout import Layout

if TYPE_CHECKING:
    from ..meshes.scene_mesh import SceneMesh

_MIN_SHARED_COUNT = 1000  # solids, from which on worlds share the rows that they have in common


class Solids:
    def __init__(
        self,
        n_worlds: int,
        colours: bool = False,
        backend: Backend = NUMPY,
        keeps_common: bool = False,
        mesh: SceneMesh | None = None,
    ) -> None:
        """Unless `colours` matter, worlds also share solids that differ in colour alone.

        With `keeps_common` the shared rows are never replaced, since copies of this index may still refer to them.
        """
        buffers = GeometryBuffers(SpatialHash.empty(n_worlds), SpatialHash.empty(1), np.zeros((n_worlds, 2), np.int64))
        self.index, self._moving_counts = buffers.to_backend(backend), backend.make_zeros(n_worlds, np.int64)
        self._colours, self._backend, self._keeps_common = colours, backend, keeps_common
        self.mesh = mesh

    def reset(self, world: int, layout: Layout) -> None:
        solids = layout.solids
        self._moving_counts[world] = min(layout.moving, len(solids))
        self.index.shares[world] = 0
        if len(solids) >= _MIN_SHARED_COUNT:
            solids = self._share_rows(world, np.ascontiguousarray(solids, float), max(layout.targets, layout.moving))
        self._store_rows(world, solids)

    def add(self, world: int, solids: FloatArray) -> None:
        own = self.index.own
        self._store_rows(world, stack_solids(own.rows[world, : own.sizes[world, COUNT]], solids))

    def move(self, poses: Array, worlds: Array) -> None:
        """Put the moving solids of the masked `worlds` at `poses` (worlds, moving, 4 or 6), as in `move_solids`."""
        counts = self._moving_counts * worlds
        is_too_short = self._backend.device is None and poses.shape[1] < counts.max(initial=0)
        if tuple(poses.shape[::2]) not in ((len(counts), 4), (len(counts), 6)) or is_too_short:
            raise ValueError(f"expected poses of the shape (worlds, moving, 4 or 6), got {poses.shape}")
        move_solids(self.index.own, poses, counts)

    def clearance(self, position: Array, mask: Array, reach_m: float) -> Array:
        """Return (worlds, uavs): metres from each of `position` to the nearest solid or triangle, at most `reach_m`.

        It is 0 inside a solid, and `reach_m` where not `mask`. The ground is not a solid.
        """
        if position.shape != (len(self._moving_counts), mask.shape[1], 3) or len(mask) != len(position):
            raise ValueError(f"expected positions of the shape (worlds, uavs, 3), got {position.shape}")
        distances = self._backend.make_zeros(tuple(mask.shape)) + float(reach_m)
        fill_clearance(
            self.index, get_namespace(position).astype(position, distances.dtype, copy=False), mask, distances
        )
        if self.mesh:
            distances[mask] = self.mesh.compute_clearance(position[mask], distances[mask])
        return distances

    def get_episode_arrays(self) -> list[Array]:
        """Return the arrays that `reset` writes, each with a row for each world."""
        return [*self.index.own, self.index.shares, self._moving_counts]

    def match_capacity(self, source: Solids) -> bool:
        """Make this index able to take rows of `source`. Return whether any array was reallocated."""
        own, common, shares = self.index
        if own.capacity == source.index.own.capacity and common.capacity == source.index.common.capacity:
            return False
        own, common = own.copy_with_capacity(*source.index.own.capacity), source.index.common.to_backend(self._backend)
        self.index = GeometryBuffers(own, common, shares)
        return True

    def _store_rows(self, world: int, solids: FloatArray) -> None:
        own = self.index.own.store_solids(world, solids, self._moving_counts[world])
        if own is not self.index.own:
            self.index = self.index._replace(own=own)

    def _share_rows(self, world: int, solids: FloatArray, first: int) -> FloatArray:
        """Use the longest run of rows that `common` has at the same indices, and return the rest."""
        common, shares = self.index.common, self.index.shares
        start, end = _find_longest_match(solids, common.rows[0, : common.sizes[0, COUNT]], first, self._colours)
        is_in_use = shares.any() or (self._keeps_common and common.rows.size)
        if 2 * (end - start) < len(solids) and not is_in_use:
            self.index = self.index._replace(common=common.store_solids(0, solids))
            start, end = min(first, len(solids)), len(solids)
        shares[world] = start, end
        return np.concatenate([solids[:start], solids[end:]])


@kernel
def _find_longest_match(solids: FloatArray, others: FloatArray, first: int, colours: bool) -> tuple[int, int]:
    best, start = (0, 0), first
    for row in range(first, min(len(solids), len(others))):
        same = True
        for column in range(SOLID_COLUMNS):
            same &= (solids[row, column] == others[row, column]) | ((COLOUR <= column < COLOUR + 3) & (not colours))
        if not same:
            start = row + 1
        elif row + 1 - start > best[1] - best[0]:
            best = (start, row + 1)
    return best
