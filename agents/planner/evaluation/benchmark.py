"""Picklable lists of grid routes or simulated runs."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....core.arrays import BoolArray
from ....envs.maps.grid import Route
from ....envs.simulator import SimulatorFactory
from ....envs.simulators.airsim.config import AirSimConfig
from ....envs.simulators.factory import get_simulator_factory
from ..config import FlightSettings, PlannerMethodConfig
from ..maps.benchmark_maps import SCENARIO, SIDE, draw_scene
from ..routes import Planner, RouteResult, load_kernels
from ..vin.weights import Weights
from .closed_loop import ClosedLoopRun, build_sensors


@dataclass(frozen=True)
class GridBenchmark:
    blocked: BoolArray
    routes: list[Route]
    settings: PlannerMethodConfig
    weights: Weights
    cell_m: float | None = None  # None if the map has no scale
    airsim = None

    def __len__(self) -> int:
        return len(self.routes)

    def run(self, indices: range, simulators: SimulatorFactory | None = None) -> Generator[RouteResult]:
        load_kernels(self.settings, self.weights)
        yield from map(
            Planner(self.blocked, self.settings, self.weights).fly, (self.routes[index] for index in indices)
        )

    def plot_route(self, index: int, result: RouteResult, title: str, path: Path) -> None:
        from .route_plots import draw_route

        recorded = Planner(self.blocked, self.settings, self.weights).fly(self.routes[index], record_snapshot=True)
        draw_route(self.blocked, self.routes[index], recorded, title, path)


@dataclass(frozen=True)
class SceneBenchmark:
    scene: str
    route: Route
    seeds: range  # one per run
    settings: FlightSettings
    weights: Weights
    cell_m = 1.0

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def airsim(self) -> AirSimConfig | None:
        return self.settings.airsim if self.settings.simulator == "airsim" else None

    def run(self, indices: range, simulators: SimulatorFactory | None = None) -> Generator[RouteResult]:
        """Yield the result of each run in `indices`. `simulators` leases a pool's AirSim instances."""
        load_kernels(self.settings, self.weights)
        open_simulator = get_simulator_factory(self.settings.simulator, airsim=self.airsim, pool_factory=simulators)
        with closing(open_simulator(SCENARIO, 1, build_sensors(self.settings))) as simulator:
            for seed in (self.seeds[index] for index in indices):
                scene = draw_scene(self.scene, seed, self.route)
                yield ClosedLoopRun(scene, self.settings, self.weights, seed).fly(simulator)

    def plot_route(self, index: int, result: RouteResult, title: str, path: Path) -> None:
        from .route_plots import draw_route

        occupancy = np.unpackbits(np.frombuffer(result.packed_occupancy, np.uint8), count=SIDE**2)
        draw_route(occupancy.reshape(SIDE, SIDE) > 0, self.route, result, title, path)


PlannerBenchmark = GridBenchmark | SceneBenchmark
