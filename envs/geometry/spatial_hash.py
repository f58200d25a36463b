"""A 2D spatial hash, which finds the solids in an area of the ground.

The ground is divided into square cells, and a solid has an entry in each cell that it overlaps. The cells wrap around
a table of buckets, so the cost depends neither on the world's size nor on outliers.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.arrays import NUMPY, Array, Backend, FloatArray, IntArray
from ...core.jit import inlined, instantiate_template, kernel, subroutine, unmanaged
from ...core.launch import GridKernel, make_contiguous
from .primitives import CENTRE, SOLID_COLUMNS, YAW, stack_solids
from .vectors import get_half_extents

Area = tuple[float, float, float, float]  # south, north, west and east edges, in metres
Ticks = tuple[Any, Any, Any, Any]  # the same in integer ticks, so that rounding cannot lose or repeat a solid
Span = tuple[int, int, bool]  # first row, end row, and whether to select (True) or exclude (False) these rows
EVERYWHERE = (-math.inf, math.inf, -math.inf, math.inf)

COUNT, _SIDE, _SHIFT, CEILING = range(4)
_ROW, _FIRST, _ENTRY_COLUMNS = 4, 5, 6  # an entry starts with the Ticks of the part of its solid in that cell
_TICKS_PER_M, _MAX_TICKS = 4, 2.0**29
_MIN_SHIFT = 5  # cells are 2 ** shift ticks wide, so at least 8 m
_MAX_UNINDEXED_SOLIDS, _MAX_CELLS_PER_SOLID = 16, 256

visit: Any  # each instance of `_reduce_solids` has its own


class SpatialHash(NamedTuple):
    """A hash for each of several slots. Bucket 0 holds the moving and the very large solids, and is always searched."""

    rows: Array  # (slots, solid capacity, SOLID_COLUMNS)
    entries: Array  # (slots, entry capacity, _ENTRY_COLUMNS), sorted by bucket
    starts: Array  # (slots, buckets + 2), each bucket's first entry
    sizes: Array  # (slots, 4): solid count, buckets per side, the cells' shift, and an upper bound on height in metres

    @classmethod
    def empty(cls, slots: int, solids: int = 0, entries: int = 0, backend: Backend = NUMPY) -> Self:
        """Allocate `slots` empty slots with the capacities `solids` and `entries`, at least 4 entries per solid."""
        return cls(
            backend.make_zeros((slots, solids, SOLID_COLUMNS)),
            backend.make_zeros((slots, max(entries, 4 * solids), _ENTRY_COLUMNS), np.int32),
            backend.make_zeros((slots, 4 * solids + 3), np.int32),
            backend.make_zeros((slots, 4), np.int64),
        )

    @property
    def capacity(self) -> tuple[int, int]:
        """The solids and the entries that one slot can hold."""
        return self.rows.shape[1], self.entries.shape[1]

    def store_solids(self, slot: int, solids: FloatArray, moving: int = 0) -> Self:
        """Store `solids` in `slot` of this NumPy hash. Return the hash, or a larger copy if it lacks capacity."""
        grid = self if len(solids) <= self.rows.shape[1] else self.copy_with_capacity(len(solids) * 9 // 8, 0)
        grid.rows[slot, : len(solids)] = solids if solids.shape[-1] == SOLID_COLUMNS else stack_solids(solids)
        while required_entries := sort_into_cells(grid, slot, len(solids), moving):
            grid = grid.copy_with_capacity(0, required_entries * 5 // 4)
        return grid

    def copy_with_capacity(self, solids: int, entries: int) -> Self:
        """Return a copy on the same backend with at least these capacities."""
        solids, entries = max(solids, self.capacity[0]), max(entries, self.capacity[1])
        copy = self.empty(len(self.rows), solids, entries, Backend.from_array(self.rows))
        for target, source in zip(copy, self, strict=True):
            target[:, : source.shape[1]] = source
        return copy

    def to_backend(self, backend: Backend) -> Self:
        """Return this NumPy hash on `backend`."""
        return type(self)(*map(backend.from_numpy, self))


@unmanaged
def get_footprint(solids: FloatArray, row: int) -> Area:
    north, east, _ = get_half_extents(solids, row)
    return (
        solids[row, CENTRE] - north,
        solids[row, CENTRE] + north,
        solids[row, CENTRE + 1] - east,
        solids[row, CENTRE + 1] + east,
    )


@inlined
def make_area(north: float, east: float, radius: float) -> Area:
    return north - radius, north + radius, east - radius, east + radius


@inlined
def merge_areas(a: Area, b: Area) -> Area:
    return min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3])


@inlined
def _to_tick(metres: float) -> int:
    ticks = metres * _TICKS_PER_M
    ticks = ticks if ticks > -_MAX_TICKS else -_MAX_TICKS
    return math.floor(ticks if ticks < _MAX_TICKS else _MAX_TICKS)


@inlined
def _to_ticks(area: Area) -> Ticks:
    return _to_tick(area[0]), _to_tick(area[1]), _to_tick(area[2]), _to_tick(area[3])


@unmanaged
def _get_ceiling(solids: FloatArray, row: int) -> int:
    return _to_tick(solids[row, CENTRE + 2] + get_half_extents(solids, row)[2]) // _TICKS_PER_M + 1


@unmanaged
def _write_entry(entries: IntArray, index: int, ticks: Ticks, row: int, first_flags: int) -> None:
    entries[index, 0], entries[index, 1], entries[index, 2], entries[index, 3] = ticks
    entries[index, _ROW], entries[index, _FIRST] = row, first_flags


@unmanaged
def _update_moving_entry(grid: SpatialHash, slot: int, row: int) -> None:
    """Update the entry of a moving solid from its row."""
    _write_entry(grid.entries[slot], row, _to_ticks(get_footprint(grid.rows[slot], row)), row, 3)
    grid.sizes[slot, CEILING] = max(grid.sizes[slot, CEILING], _get_ceiling(grid.rows[slot], row))


def move_solids(grid: SpatialHash, poses: Array, counts: Array) -> None:
    """Move the first `counts[slot]` solids of each slot to `poses` (slots, moving, 4 or 6).

    A pose is the centre and the yaw, optionally followed by the roll and the pitch.
    A count must not exceed the `moving` with which its slot was filled.
    """
    _move_solids((len(counts),), grid, make_contiguous(poses), counts)


@GridKernel
def _move_solids(slot: int, grid: SpatialHash, poses: FloatArray, counts: IntArray) -> None:
    for row in range(min(counts[slot], poses.shape[1])):
        for axis in range(3):
            grid.rows[slot, row, CENTRE + axis] = poses[slot, row, axis]
        for angle in range(poses.shape[2] - 3):
            grid.rows[slot, row, YAW + angle] = poses[slot, row, 3 + angle]
        _update_moving_entry(grid, slot, row)


@kernel
def sort_into_cells(grid: SpatialHash, slot: int, count: int, moving: int) -> int:
    """Index the first `count` rows of a slot. Return 0, or the required entry capacity if that is exceeded."""
    rows, entries, starts = grid.rows[slot], grid.entries[slot], grid.starts[slot]
    edges, total_width, ceiling = np.empty((count, 4), np.int64), 0, 0
    for row in range(count):
        edges[row, 0], edges[row, 1], edges[row, 2], edges[row, 3] = _to_ticks(get_footprint(rows, row))
        ceiling = max(ceiling, _get_ceiling(rows, row))
        total_width += min(max(edges[row, 1] - edges[row, 0], edges[row, 3] - edges[row, 2]), 512)
    side, shift = int(count > _MAX_UNINDEXED_SOLIDS), _MIN_SHIFT
    while 0 < side * side < count:
        side *= 2
    while count << shift < total_width:
        shift += 1
    grid.sizes[slot, COUNT], grid.sizes[slot, _SIDE], grid.sizes[slot, _SHIFT] = count, side, shift
    grid.sizes[slot, CEILING] = ceiling

    for bucket in range(side * side + 2):
        starts[bucket] = 0
    _visit_cells(edges, moving, side, shift, starts, entries, False)
    for bucket in range(side * side + 1):
        starts[bucket + 1] += starts[bucket]
    if starts[side * side + 1] > len(entries):
        return starts[side * side + 1]
    _visit_cells(edges, moving, side, shift, starts, entries, True)
    return 0


@unmanaged
def _visit_cells(
    edges: IntArray, moving: int, side: int, shift: int, starts: IntArray, entries: IntArray, write: bool
) -> None:
    """Run one pass of a counting sort: count each bucket's entries, or write them backwards from its end."""
    for row in range(len(edges) - 1, -1, -1):
        south, north, west, east = edges[row, 0], edges[row, 1], edges[row, 2], edges[row, 3]
        i0, j0 = south >> shift, west >> shift
        height, width = (north >> shift) - i0 + 1, (east >> shift) - j0 + 1
        if row < moving or max(height, width) > side or height * width > _MAX_CELLS_PER_SOLID:
            starts[0] += -1 if write else 1
            if write:
                _write_entry(entries, starts[0], (south, north, west, east), row, 3)
            continue
        for i in range(i0, i0 + height):
            for j in range(j0, j0 + width):
                bucket = 1 + (i & side - 1) * side + (j & side - 1)
                starts[bucket] += -1 if write else 1
                if write:
                    top, right = min(north, (i + 1 << shift) - 1), min(east, (j + 1 << shift) - 1)
                    clipped = (max(south, i << shift), top, max(west, j << shift), right)
                    _write_entry(entries, starts[bucket], clipped, row, (i == i0) + 2 * (j == j0))


@unmanaged
def copy_row(solids: FloatArray, row: int, target: FloatArray, count: int) -> int:
    """Append a row to the first `count` rows of `target`, and return the new count."""
    for column in range(SOLID_COLUMNS):
        target[np.uint64(count), column] = solids[np.uint64(row), column]
    return count + 1


@unmanaged
def _get_bucket_window(grid: SpatialHash, slot: int, ticks: Ticks) -> tuple[int, int, int, int, int, int]:
    """Return how many runs of consecutive entries cover `ticks`, then the values that `_get_run` needs."""
    side, shift = int(grid.sizes[slot, _SIDE]), int(grid.sizes[slot, _SHIFT])
    i0, j0 = ticks[0] >> shift, ticks[2] >> shift
    first = j0 & side - 1
    end = first + min((ticks[3] >> shift) - j0 + 1, side)
    wraps = int(end > side)
    return 1 + (min((ticks[1] >> shift) - i0 + 1, side) << wraps), side, i0, first, end, wraps


@unmanaged
def _get_run(starts: IntArray, window: tuple[int, int, int, int, int, int], run: int) -> tuple[Any, Any]:
    """Return the start and end of a run of entries: bucket 0, then each line of buckets, in two runs if it wraps."""
    _, side, i0, first, end, wraps = window
    line = 1 + (i0 + (run - 1 >> wraps) & side - 1) * side
    first, end = (0, end - side) if run & wraps else (first, min(end, side))
    return starts[line + first if run else 0], starts[line + end if run else 1]


@inlined
def _is_in_span(row: int, span: Span) -> bool:
    return ((span[0] <= row) & (row < span[1])) == span[2]


@unmanaged
def _is_selected(entries: IntArray, index: int, ticks: Ticks, span: Span) -> bool:
    """Of a solid's entries, select the one that holds the south-west corner of its overlap with `ticks`."""
    south, north, west, east = ticks
    first_flags = entries[index, _FIRST]
    return (
        (south <= entries[index, 1])
        & (west <= entries[index, 3])
        & ((north if first_flags & 1 else south) >= entries[index, 0])
        & ((east if first_flags & 2 else west) >= entries[index, 2])
        & _is_in_span(entries[index, _ROW], span)
    )


@subroutine
def collect_solids(grid: SpatialHash, slot: int, area: Area, span: Span, target: FloatArray, count: int) -> int:
    """Append the solids that overlap `area` to the first `count` rows of `target`, and return the new count.

    Each is copied once, and solids within a tick of the area may be included. For EVERYWHERE they keep their order.
    `target` needs one spare row.
    """
    rows, entries, starts = grid.rows[slot], grid.entries[slot], grid.starts[slot]
    if area[1] == math.inf:
        for row in range(grid.sizes[slot, COUNT]):
            if _is_in_span(row, span):
                count = copy_row(rows, row, target, count)
        return count
    ticks, initial_count = _to_ticks(area), count
    window = _get_bucket_window(grid, slot, ticks)
    for run in range(window[0]):
        start, end = _get_run(starts, window, run)
        for index in range(np.uint64(start), np.uint64(end)):  # has no branch, so that its memory loads overlap
            target[np.uint64(count), 0] = entries[index, _ROW]
            count += _is_selected(entries, index, ticks, span)
    for position in range(initial_count, count):
        copy_row(rows, int(target[position, 0]), target, position)
    return count


def _reduce_solids(grid: SpatialHash, slot: int, area: Area, span: Span, value: Any, query: Any) -> Any:
    rows, entries, starts, ticks = grid.rows[slot], grid.entries[slot], grid.starts[slot], _to_ticks(area)
    window = _get_bucket_window(grid, slot, ticks)
    for run in range(window[0]):
        start, end = _get_run(starts, window, run)
        for index in range(np.uint64(start), np.uint64(end)):
            if _is_selected(entries, index, ticks, span):
                value = visit(value, rows, int(entries[index, _ROW]), query)  # noqa: F821
    return value


def make_hash_reducer(visit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a compiled `reduce(grid, slot, area, span, value, query)`, the allocation-free form of `collect`.

    It sets `value = visit(value, solids, row, query)` for each solid that overlaps `area`, and returns `value`.
    """
    return subroutine(instantiate_template(_reduce_solids, visit=visit))
