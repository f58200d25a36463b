"""Runs a planner on a known grid. Each decision is one move, and an illegal move is a collision."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...core.arrays import BoolArray, IntArray
from ...envs.maps.grid import Cell, Route, can_move, measure_path
from .base import IncrementalPlanner, PlannerSnapshot
from .config import PlannerMethodConfig
from .maps.region_hierarchy import RegionHierarchy
from .search.fisheye import Fisheye
from .vin.weights import Weights

Outcome = Literal["reached", "collision", "no_progress", "unreachable", "blocked_start", "blocked_goal"]
MAX_VISITS = 16  # a route that visits one cell more often is treated as a cycle


@dataclass(frozen=True)
class RouteResult:
    outcome: Outcome
    cells: IntArray  # (cells, 2): x and y, the start included
    length: float = 0.0
    optimal: float | None = None
    decisions: int = 0
    cpu_s: float = 0.0
    map_bytes: int = 0
    snapshot: PlannerSnapshot | None = None  # of one decision along the route
    flight_s: float | None = None  # this field and the next are set only by closed-loop runs
    packed_occupancy: bytes = b""  # the UAV's final occupancy map, one bit per cell

    @property
    def reached(self) -> bool:
        return self.outcome == "reached"


def make_navigator(hierarchy: RegionHierarchy, method: PlannerMethodConfig, weights: Weights) -> IncrementalPlanner:
    if method.name == "fisheye":
        return Fisheye(hierarchy, weights, method)
    if method.name == "astar":
        from .search.astar import AStar

        return AStar(hierarchy.blocked)
    from .vin.hvin import MultiLayer, PaperFisheye, PlainVin

    if method.name == "vin":
        return PlainVin(hierarchy.blocked, weights)
    return (MultiLayer if method.name == "multilayer" else PaperFisheye)(hierarchy.blocked, weights, method)


def should_take_snapshot(latest: PlannerSnapshot | None, route: Route) -> bool:
    """Return whether to replace `latest`. The stored snapshot is the first past a third of the distance."""
    return latest is None or 3 * math.dist(latest.cell, route.goal) > 2 * math.dist(route.start, route.goal)


def load_kernels(method: PlannerMethodConfig, weights: Weights) -> None:
    """Load the compiled kernels, so that decision timings exclude compilation."""
    planner = Planner(np.zeros((14, 14), bool), method, weights)
    planner.fly(Route((0, 0), (9, 9)))
    planner.navigator.change(np.array([4]), np.array([4]))


def find_infeasibility(hierarchy: RegionHierarchy, route: Route) -> Outcome | None:
    """Return the outcome that makes `route` infeasible for every method, or None."""
    route.check_inside(hierarchy.blocked)
    if hierarchy.blocked[route.start[::-1]]:
        return "blocked_start"
    if hierarchy.blocked[route.goal[::-1]]:
        return "blocked_goal"
    return None if hierarchy.is_connected(route.start, route.goal) else "unreachable"


@dataclass
class Planner:
    """A planning method on one map. Construction preprocesses the map."""

    blocked: BoolArray
    method: PlannerMethodConfig = field(default_factory=PlannerMethodConfig)
    weights: Weights = field(default_factory=Weights.load)

    def __post_init__(self) -> None:
        self._hierarchy = RegionHierarchy.build(np.require(self.blocked, bool, ["C", "W"]))
        self.navigator = make_navigator(self._hierarchy, self.method, self.weights)

    def fly(self, route: Route, record_snapshot: bool = False) -> RouteResult:
        """Run `route` to its outcome. With `record_snapshot`, the result includes the snapshot of one decision."""
        start, goal, blocked, navigator = route.start, route.goal, self._hierarchy.blocked, self.navigator
        navigator.begin(goal)
        if infeasibility := find_infeasibility(self._hierarchy, route):
            return RouteResult(infeasibility, np.array([start]))
        cells, cell, visits, start_time = [start], start, Counter[Cell](), time.thread_time()
        outcome: Outcome = "reached"
        snapshot = None
        while cell != goal and outcome == "reached":
            visits[cell] += 1
            if visits[cell] > MAX_VISITS or (move := navigator.decide(cell)) is None:
                outcome = "no_progress"
            elif not can_move(blocked, *cell, *move):
                outcome = "collision"
            else:
                if record_snapshot and should_take_snapshot(snapshot, route):
                    snapshot = navigator.get_snapshot(cell)
                cell = (cell[0] + move[0], cell[1] + move[1])
                cells.append(cell)
        cpu_s = time.thread_time() - start_time
        costs = (visits.total(), cpu_s, navigator.map_bytes)
        return RouteResult(outcome, np.array(cells, np.int16), measure_path(cells), route.optimal, *costs, snapshot)


def summarise_routes(results: Sequence[RouteResult]) -> dict[str, Any]:
    """Aggregate `results`. Rates cover all routes; medians and flight times cover those that reached the goal."""
    arrived = [result for result in results if result.reached]
    decisions = max(sum(result.decisions for result in results), 1)
    summary: dict[str, Any] = {
        "routes": len(results),
        "reached": len(arrived),
        "success_rate": len(arrived) / len(results),
        "outcomes": dict(Counter(result.outcome for result in results)),
        "cpu_ms_per_decision": 1000 * sum(result.cpu_s for result in results) / decisions,
        "map_bytes_per_decision": sum(result.map_bytes for result in results) / decisions,
        "median_length": float(np.median([result.length for result in arrived])) if arrived else None,
    }
    if any(result.optimal is not None for result in results):
        ratios = [
            result.length / result.optimal if result.optimal else 1.0
            for result in arrived
            if result.optimal is not None
        ]
        summary["within_twice_optimal"] = sum(ratio <= 2 for ratio in ratios) / len(results)
        summary["median_length_ratio"] = float(np.median(ratios)) if ratios else None
    if times := [result.flight_s for result in arrived if result.flight_s is not None]:
        summary["mean_flight_s"] = float(np.mean(times))
    return summary
