"""The planner's scenes as scenarios, so that a task can stage and score them."""

from dataclasses import replace

import numpy as np

from ....core.arrays import BoolArray
from ....envs.config.scene_config import Site
from ....envs.layouts.layout import Layout
from ....envs.missions import Goal
from ....envs.scene.scenario import Scenario
from ....envs.sensors import LidarSensor
from ...planner.maps.benchmark_maps import ALTITUDE, SCENARIO, SCENES, BenchmarkMap, draw_scene

_MAX_STEPS = 3600  # half an hour


class PlannerBenchmarkMission(Goal):
    """From the paper's start to its goal."""

    scene: str = "walls"
    """The name of one of the paper's scenes."""
    prior_map: bool = False
    """Publish the scene's obstacles in the map, which is otherwise empty."""

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        scene = draw_scene(self.scene, int(rng.integers(2**31)))
        return replace(scene.layout(), goals=np.array([[*np.add(scene.route.goal, 0.5), ALTITUDE]]))

    def map(self, layout: Layout) -> BoolArray:
        """Return the occupancy grid, with rows to the north and columns to the east."""
        return BenchmarkMap(SCENES[self.scene][1], layout.solids[: None if self.prior_map else 0]).compute_occupancy().T


def make_benchmark_scenario(scene: str, prior_map: bool) -> Scenario:
    parts = {
        "mission": PlannerBenchmarkMission(scene=scene, prior_map=prior_map),
        "sensors": {"lidar": LidarSensor(beams=360)},
    }
    return SCENARIO.model_copy(update={"name": scene, "max_steps": _MAX_STEPS, **parts})
