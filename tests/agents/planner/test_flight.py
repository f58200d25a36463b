import numpy as np
import pytest

from skysweep.agents.planner.config import FlightSettings
from skysweep.agents.planner.evaluation.closed_loop import PROGRESS_TIMEOUT_S, ClosedLoopRun, build_sensors
from skysweep.agents.planner.maps.benchmark_maps import SCENARIO, SCENES, BenchmarkMap, building, draw_scene
from skysweep.agents.planner.vin.weights import Weights
from skysweep.core.errors import SkysweepError
from skysweep.envs.maps.grid import Route
from skysweep.envs.simulator import Status
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator

WALL = BenchmarkMap(Route((100, 20), (100, 160)), building(100, 90, 120, 4, 30)[None])


class InstrumentedSimulator(EmbeddedSimulator):
    """Counts the solids placed, and is lost at the given reads."""

    def __init__(self, settings, lost_at=()):
        super().__init__(SCENARIO, 1, build_sensors(settings))
        self.placed, self.reads, self.lost_at = 0, 0, lost_at

    def place(self, world, solids):
        self.placed += len(solids)
        super().place(world, solids)

    def read(self):
        reading, self.reads = super().read(), self.reads + 1
        reading.status[0] = Status.LOST if self.reads in self.lost_at else Status.READY
        return reading


def fly(scene, weights=None, lost_at=(), **changes):
    settings = FlightSettings(**changes)
    simulator = InstrumentedSimulator(settings, lost_at)
    return ClosedLoopRun(scene, settings, weights or Weights.load(), seed=0).fly(simulator), simulator


@pytest.mark.parametrize("name", SCENES)
def test_paper_scenes_succeed_without_prior_map(name):
    scene = draw_scene(name, 500)
    result = fly(scene)[0]
    assert result.reached
    assert not scene.compute_occupancy()[tuple(np.transpose(result.cells)[::-1])].any()
    assert result.flight_s == pytest.approx(result.length / 2, rel=0.1)


def test_a_prior_map_shortens_the_flight():
    assert fly(WALL, prior_map=True)[0].length < fly(WALL)[0].length - 5


def test_obstacles_that_appear_in_mid_flight_are_avoided():
    result, simulator = fly(WALL, prior_map=True, surprises=3)
    assert simulator.placed == 3
    assert result.reached
    assert result.length > fly(WALL, prior_map=True)[0].length


def test_uav_without_map_or_lidar_range_collides():
    assert fly(WALL, lidar_range=0.1)[0].outcome == "collision"


def test_run_ends_after_progress_timeout():
    result = fly(WALL, name="multilayer", obstacle_factor=0.99)[0]  # whose upper layers then miss the wall
    assert result.outcome == "no_progress"
    assert PROGRESS_TIMEOUT_S < result.flight_s < 5 * PROGRESS_TIMEOUT_S


def test_untrained_weights_do_not_arrive():
    assert not fly(WALL, Weights.load().with_random_values(np.random.default_rng(0)))[0].reached


def test_blocked_start_is_reported_without_simulation():
    result, simulator = fly(BenchmarkMap(Route((100, 90), (100, 160)), WALL.solids))
    assert (result.outcome, simulator.reads) == ("blocked_start", 0)


def test_run_restarts_after_simulator_failure():
    assert np.array_equal(fly(WALL, lost_at=[30])[0].cells, fly(WALL)[0].cells)
    with pytest.raises(SkysweepError, match="failed 3 times"):
        fly(WALL, lost_at=[1, 2, 3])
