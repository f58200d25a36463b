"""Closed-loop runs on any simulator. The UAV knows its position and maps the scene with its lidar."""

import math
import time

import numpy as np

from ....core.arrays import BoolArray, FloatArray
from ....core.errors import SkysweepError
from ....envs.maps.grid import Cell, Route, find_free_cells_near
from ....envs.simulator import Rays, Reading, Sensors, Simulator, Status
from ..base import PlannerSnapshot
from ..config import FlightSettings
from ..maps.benchmark_maps import ALTITUDE, SCENARIO, SIDE, BenchmarkMap, building, is_clear
from ..maps.grid_distances import compute_distances
from ..maps.occupancy_mapping import OccupancyMapper
from ..maps.region_hierarchy import RegionHierarchy
from ..routes import Outcome, RouteResult, find_infeasibility, make_navigator, should_take_snapshot
from ..vin.weights import Weights

PROGRESS_TIMEOUT_S = 30.0
_PROGRESS_SQUARE = 4  # progress is entering a square of this side for the first time
_ARRIVAL = 2.0
_VELOCITY_GAIN = 1.0  # the command overshoots by this much of the velocity's error, which halves the flight model's lag
_SURPRISE_AHEAD = 28.0
_MAX_ATTEMPTS = 3
_LIDAR = "lidar"
_FLYING = np.ones((1, 1), bool)


class _SimulatorLostError(Exception):
    pass


def build_sensors(settings: FlightSettings) -> Sensors:
    return Sensors(rays={_LIDAR: Rays.from_beam_count(settings.lidar_beams, settings.lidar_range)})


class ClosedLoopRun:
    """One flight through a scene."""

    def __init__(self, scene: BenchmarkMap, settings: FlightSettings, weights: Weights, seed: int) -> None:
        self._scene, self._settings, self._weights, self._seed = scene, settings, weights, seed

    def fly(self, simulator: Simulator) -> RouteResult:
        """Run in world 0, and restart the run if the simulator fails."""
        for _ in range(_MAX_ATTEMPTS):
            try:
                return self._run_attempt(simulator)
            except _SimulatorLostError:
                continue
        raise SkysweepError(
            f"the simulator failed {_MAX_ATTEMPTS} times in one flight; check it with `skysweep sim check`"
        )

    def _run_attempt(self, simulator: Simulator) -> RouteResult:
        route, settings = self._scene.route, self._settings
        self._mapper = OccupancyMapper((SIDE, SIDE), settings.margin)
        truth = self._mapper.inflate_obstacles(self._scene.compute_occupancy())
        if infeasibility := find_infeasibility(RegionHierarchy.build(truth), route):
            return RouteResult(infeasibility, np.array([route.start]), packed_occupancy=np.packbits(truth).tobytes())
        self._navigator = make_navigator(RegionHierarchy.build(truth & settings.prior_map), settings, self._weights)
        self._navigator.begin(route.goal)
        self._cells, self._length, self._decisions, self._cpu_s = [route.start], 0.0, 0, 0.0
        self._snapshot: PlannerSnapshot | None = None
        simulator.reset(0, self._scene.layout())
        outcome, steps = self._run_control_loop(simulator, route)
        optimal = float(compute_distances(truth, *route.goal)[route.start[::-1]])  # for the score alone
        costs = (self._decisions, self._cpu_s, self._navigator.map_bytes, self._snapshot, steps * SCENARIO.step_s)
        packed_occupancy = np.packbits(self._navigator.blocked).tobytes()
        return RouteResult(outcome, np.array(self._cells, np.int16), self._length, optimal, *costs, packed_occupancy)

    def _run_control_loop(self, simulator: Simulator, route: Route) -> tuple[Outcome, int]:
        rng = np.random.default_rng([self._seed, 1])
        direct_steps = math.dist(route.start, route.goal) / self._settings.speed_mps / SCENARIO.step_s
        surprises = (rng.uniform(0.05, 0.95, self._settings.surprises) * direct_steps).astype(int).tolist()
        entered: set[Cell] = set()
        step = last_progress = 0
        while True:
            reading = _wait_for_reading(simulator)
            path = reading.path[0, 0]
            position, velocity = path[-1].copy(), (path[-1] - path[-2]) * (len(path) - 1) / SCENARIO.step_s
            cell = self._record_motion(path)
            if (square := (cell[0] // _PROGRESS_SQUARE, cell[1] // _PROGRESS_SQUARE)) not in entered:
                entered.add(square)
                last_progress = step
            if reading.contact[0, 0]:
                return "collision", step
            if math.dist(position[:2] - 0.5, route.goal) <= _ARRIVAL:
                return "reached", step
            if (step - last_progress) * SCENARIO.step_s > PROGRESS_TIMEOUT_S:
                return "no_progress", step
            heading = self._compute_heading(position, cell, reading[_LIDAR][0, 0])
            for _ in range(surprises.count(step)):
                self._spawn_obstacle(simulator, position[:2] + _SURPRISE_AHEAD * heading, cell, rng)
            target_velocity = heading * self._settings.speed_mps
            climb = np.clip(ALTITUDE - position[2], -2, 2)  # turning makes the vehicle rise
            simulator.command(
                np.array([[[*(target_velocity + _VELOCITY_GAIN * (target_velocity - velocity[:2])), climb]]]), _FLYING
            )
            step += 1

    def _record_motion(self, path: FloatArray) -> Cell:
        self._length += float(np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1).sum())
        x, y = (min(max(int(metres), 0), SIDE - 1) for metres in path[-1, :2])
        if (x, y) != self._cells[-1]:
            self._cells.append((x, y))
        return x, y

    def _compute_heading(self, position: FloatArray, cell: Cell, ranges: FloatArray) -> FloatArray:
        """Return the unit vector towards the planner's next cell, or zero if there is none."""
        new_cells, start_time = self._mapper.sweep(position, ranges), time.thread_time()
        self._navigator.change(*new_cells)
        if in_margin := self._navigator.blocked[cell[::-1]]:
            move = _find_margin_exit(self._navigator.blocked, cell, 2 * self._settings.margin + 2)
        else:
            move = self._navigator.decide(cell)
            self._decisions += 1
        self._cpu_s += time.thread_time() - start_time
        if move and not in_margin and should_take_snapshot(self._snapshot, self._scene.route):
            self._snapshot = self._navigator.get_snapshot(cell)
        offset = np.add(cell, move) + 0.5 - position[:2] if move else np.zeros(2)
        return offset / max(float(np.hypot(*offset)), 1e-9)

    def _spawn_obstacle(self, simulator: Simulator, centre: FloatArray, cell: Cell, rng: np.random.Generator) -> None:
        width, depth = rng.uniform(6, 14, 2)
        row = building(centre[0], centre[1], width, depth, 30)
        if is_clear(row, self._scene.route.goal, cell):
            simulator.place(0, row[None])


def _wait_for_reading(simulator: Simulator) -> Reading:
    while (reading := simulator.read()).status[0] == Status.BUSY:
        pass  # `read` itself waits
    if reading.status[0] == Status.LOST:
        raise _SimulatorLostError
    return reading


def _find_margin_exit(blocked: BoolArray, cell: Cell, reach: int) -> Cell | None:
    """Return the offset to the nearest free cell, for a UAV that inertia has carried into an obstacle's margin."""
    return next(((x - cell[0], y - cell[1]) for x, y in find_free_cells_near(blocked, cell, reach)), None)
