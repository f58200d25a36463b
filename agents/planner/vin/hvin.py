"""The paper's hierarchical VINs: one 16x16 network per layer, each passing a waypoint to the layer below.

As in the paper, a layer has a blocked border, which leaves 14x14 sections.

Rebuilding the global map shifts the section boundaries, which can reverse the best route. To prevent oscillation, the
UAV follows one map's route for many moves.
"""

import math
from abc import abstractmethod
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ....core.arrays import BoolArray, FloatArray, IntArray
from ....core.errors import SkysweepError
from ....envs.maps.grid import MOVES, Cell, crop_window
from ..base import IncrementalPlanner, PlannerSnapshot
from ..config import PlannerMethodConfig
from .inference import run_network
from .weights import Weights

SPAN = 14
MAX_PLAIN_SIDE = 32
_REFRESH = 128
_FACTORS = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8)
_NEAR = 4  # cells from a waypoint at which the next is taken
Edges = tuple[IntArray, IntArray]  # of a layer's sections along x and along y, in cells


class _Plan(NamedTuple):
    """One global layer, and the network's route through it."""

    edges: Edges
    factor: float
    layer: BoolArray
    values: FloatArray
    sections: list[Cell]  # still to fly to, the next first
    end: Cell  # the waypoint after those


class _Layered(IncrementalPlanner):
    def __init__(self, blocked: BoolArray, weights: Weights, method: PlannerMethodConfig) -> None:
        super().__init__(blocked)
        self._weights, self._period = weights, method.refresh or _REFRESH
        self._factors = _FACTORS if method.obstacle_factor is None else (method.obstacle_factor,)
        self._reset_plan()

    @abstractmethod
    def _get_layer_edges(self, cell: Cell) -> list[Edges]:
        """Return the section edges of the layers above the local one, coarsest first."""

    def _reset_plan(self) -> None:
        self._plan: _Plan | None = None
        self._waypoint: Cell = self.goal
        self._age = 0

    def _handle_map_change(self, xs: IntArray, ys: IntArray, blocked: bool) -> None:
        if plan := self._plan:
            fractions = measure_blocked_fractions(self.blocked, *plan.edges)
            if any(fractions[y - 1, x - 1] > plan.factor for x, y in plan.sections):
                self._plan = None

    def decide(self, cell: Cell) -> Cell | None:
        local_problem = self._get_local_problem(cell) if self._is_plan_valid(cell) else None
        if local_problem is None:
            self._rebuild_plan(cell)
            local_problem = self._get_local_problem(cell)
        if local_problem is None:
            return None
        window, corner, target = local_problem
        moves, values = run_network(self._weights, window, target)
        self._local = window, values, corner, (corner[0] + target[0], corner[1] + target[1])
        self._age += 1
        self.map_bytes += window.size
        return MOVES[moves[cell[1] - corner[1], cell[0] - corner[0]]]

    def _is_plan_valid(self, cell: Cell) -> bool:
        """Advance the waypoint if `cell` is near it. Return whether the plan is still usable."""
        if self._plan is None:
            return False
        if math.dist(cell, self._waypoint) > _NEAR or self._waypoint == self.goal:
            return self._age < 2 * self._period
        if self._age >= self._period or not self._plan.sections:
            return False
        del self._plan.sections[0]
        self._waypoint = self._get_next_waypoint(self._plan)
        return True

    def _get_local_problem(self, cell: Cell) -> tuple[BoolArray, Cell, Cell] | None:
        """Return the local map, its corner and the local goal, or None if no reachable cell is nearer the waypoint."""
        left, top = cell[0] - SPAN // 2, cell[1] - SPAN // 2
        window, middle = crop_window(self.blocked, left, top, SPAN), (SPAN // 2 + 1, SPAN // 2 + 1)
        target = _find_nearest_reachable(window, middle, (self._waypoint[0] - left + 1, self._waypoint[1] - top + 1))
        return None if target == middle else (window, (left - 1, top - 1), target)

    def _rebuild_plan(self, cell: Cell) -> None:
        self._waypoint, self._age = self.goal, 0
        for edges in self._get_layer_edges(cell):
            self._plan = self._plan_layer(edges, cell, self._waypoint)
            self._waypoint = self._get_next_waypoint(self._plan)

    def _plan_layer(self, edges: Edges, cell: Cell, requested: Cell) -> _Plan:
        """Plan with the smallest obstacle factor that leaves a path: walls need a low one and streets a high one."""
        fractions = measure_blocked_fractions(self.blocked, *edges)
        source, destination = _find_section(edges, cell), _find_section(edges, requested)
        layer = np.ones((SPAN + 2, SPAN + 2), bool)
        for factor in self._factors:
            layer[1:-1, 1:-1] = fractions > factor
            layer[source[::-1]] = layer[destination[::-1]] = False
            if (target := _find_nearest_reachable(layer, source, destination)) == destination:
                break
        moves, values = run_network(self._weights, layer, target)
        self.map_bytes += layer.size
        sections = [section for section in _trace_sections(layer, moves, source, target) if section != destination]
        return _Plan(edges, factor, layer, values, sections, requested)

    def _get_next_waypoint(self, plan: _Plan) -> Cell:
        """Return the centre of the next section's intersection with the map."""
        if not plan.sections:
            return plan.end
        x, y = (
            (max(along[coordinate - 1], 0) + min(along[coordinate], side)) // 2
            for along, coordinate, side in zip(plan.edges, plan.sections[0], self.blocked.shape[::-1], strict=True)
        )
        return int(x), int(y)

    def get_snapshot(self, cell: Cell) -> PlannerSnapshot:
        assert self._plan
        xs, ys = np.meshgrid(*self._plan.edges)
        boxes = np.stack([xs[:-1, :-1], ys[:-1, :-1], xs[1:, 1:], ys[1:, 1:]], axis=-1).reshape(-1, 4)
        values = np.where(self._plan.layer, np.nan, self._plan.values)
        return PlannerSnapshot(cell, boxes, values[1:-1, 1:-1].ravel(), *self._local)


def measure_blocked_fractions(blocked: BoolArray, x_edges: IntArray, y_edges: IntArray) -> FloatArray:
    """Return the blocked fraction of each section's part of the map, or 1 for a section that is off the map."""
    ys, xs = y_edges.clip(0, blocked.shape[0]), x_edges.clip(0, blocked.shape[1])
    strips = np.array([blocked[top:bottom, : xs[-1]].sum(axis=0, dtype=np.int32) for top, bottom in pairwise(ys)])
    counts = np.diff(np.pad(strips.cumsum(axis=1), ((0, 0), (1, 0)))[:, xs])
    areas = np.outer(np.diff(ys), np.diff(xs))
    return np.divide(counts, areas, out=np.ones(areas.shape), where=areas > 0)


def _trace_sections(layer: BoolArray, moves: IntArray, source: Cell, target: Cell) -> list[Cell]:
    """Return the sections along `moves`, up to the first blocked or repeated one."""
    route = [source]
    while route[-1] != target:
        (x, y), (dx, dy) = route[-1], MOVES[moves[route[-1][::-1]]]
        if layer[y + dy, x + dx] or (x + dx, y + dy) in route:
            break
        route.append((x + dx, y + dy))
    return route[1:]


def _find_section(edges: Edges, point: Cell) -> Cell:
    """Return the section of `point`, indexed from the border and clamped to the layer."""
    x, y = (
        min(max(int(along.searchsorted(coordinate, "right")), 1), SPAN)
        for along, coordinate in zip(edges, point, strict=True)
    )
    return x, y


def _find_nearest_reachable(layer: BoolArray, source: Cell, requested: Cell) -> Cell:
    """Return the cell reachable from `source` that is nearest to `requested`. The paper leaves this case open."""
    components = ndimage.label(~layer)[0]
    ys, xs = np.nonzero(components == components[source[::-1]])
    nearest = np.argmin((xs - requested[0]) ** 2 + (ys - requested[1]) ** 2)
    return int(xs[nearest]), int(ys[nearest])


class MultiLayer(_Layered):
    """Each layer's sections are 14 times as wide as those below, and are fixed to the map."""

    def __init__(self, blocked: BoolArray, weights: Weights, method: PlannerMethodConfig) -> None:
        needed = next(count for count in range(2, 99) if SPAN**count >= max(blocked.shape))
        self._count = method.layers or needed
        if self._count < needed:
            raise SkysweepError(
                f"layers: expected at least {needed} for a map of shape {blocked.shape}, got {self._count}"
            )
        super().__init__(blocked, weights, method)

    def _get_layer_edges(self, cell: Cell) -> list[Edges]:
        layers = []
        for layer in range(self._count - 1, 0, -1):
            side, is_top = SPAN**layer, layer == self._count - 1
            xs, ys = (
                (np.arange(SPAN + 1) + (0 if is_top else coordinate // side - SPAN // 2)) * side for coordinate in cell
            )
            layers.append((xs, ys))
        return layers


class PaperFisheye(_Layered):
    """One global layer around the UAV, whose sections widen by the magnification with each ring.

    As in the paper, the layer moves in steps of one local map, and each section is a whole number of them wide.
    """

    def __init__(self, blocked: BoolArray, weights: Weights, method: PlannerMethodConfig) -> None:
        super().__init__(blocked, weights, method)
        magnification, side = method.magnification or 1.0, max(blocked.shape)
        while not method.magnification and -_compute_ring_edges(magnification)[0] < side:
            magnification += 0.01
        self._offsets = _compute_ring_edges(magnification)
        self._offsets[0], self._offsets[-1] = min(self._offsets[0], -side), max(self._offsets[-1], side)

    def _get_layer_edges(self, cell: Cell) -> list[Edges]:
        return [(self._offsets + cell[0] // SPAN * SPAN, self._offsets + cell[1] // SPAN * SPAN)]


def _compute_ring_edges(magnification: float) -> IntArray:
    """Return the edges of a central section as wide as the local map, with seven sections before and six after."""
    outward = SPAN * np.cumsum([0, *(round(magnification**ring) for ring in range(SPAN // 2))])
    return np.concatenate([-outward[::-1], SPAN + outward[:-1]])


class PlainVin(IncrementalPlanner):
    """The local network applied to an entire small map."""

    def __init__(self, blocked: BoolArray, weights: Weights) -> None:
        if max(blocked.shape) > MAX_PLAIN_SIDE:
            raise SkysweepError(f"--method vin expects up to {MAX_PLAIN_SIDE} cells a side, got {blocked.shape}")
        super().__init__(blocked)
        self._weights = weights
        self._reset_plan()

    def _reset_plan(self) -> None:
        self._moves: IntArray | None = None

    def _handle_map_change(self, xs: IntArray, ys: IntArray, blocked: bool) -> None:
        self._reset_plan()

    def decide(self, cell: Cell) -> Cell | None:
        if self._moves is None:
            self._window = crop_window(self.blocked, 0, 0, max(self.blocked.shape))
            self._moves, self._values = run_network(self._weights, self._window, (self.goal[0] + 1, self.goal[1] + 1))
            self.map_bytes += self.blocked.size
        return MOVES[self._moves[cell[1] + 1, cell[0] + 1]]

    def get_snapshot(self, cell: Cell) -> PlannerSnapshot:
        return PlannerSnapshot(
            cell, np.zeros((0, 4), int), np.zeros(0), self._window, self._values, (-1, -1), self.goal
        )
