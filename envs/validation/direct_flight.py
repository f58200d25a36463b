"""Flies each UAV straight to its goal, as a probe of what the mission's termination conditions accept."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from ..actions import VelocityAction
from ..geometry.transforms import compute_norms
from ..scene.scenario import Scenario
from ..sensors.motion import ClockSensor
from ..task.batched_env import Episode, Task, TaskConfig


def run_direct_flights(scenario: Scenario, seeds: Sequence[int], gain: float = 1.0) -> list[Episode]:
    """Return an episode for each seed. The commanded velocity is `gain` (1/s) times the offset to the goal."""
    groups = {
        name: group.model_copy(update={"sensors": None, "action": None}) for name, group in scenario.groups.items()
    }
    blind = scenario.model_copy(
        update={"sensors": {"clock": ClockSensor()}, "action": VelocityAction(), "groups": groups}
    )
    episodes: list[Episode] = []
    with closing(Task(TaskConfig(blind), len(seeds))) as task:
        for env_index, seed in enumerate(seeds):
            task.begin(env_index, seed)
        task.step()
        while len(episodes) < len(seeds):
            actions = (task.state.goals - task.position) * gain / scenario.uavs.max_speed_mps
            episodes += task.step(actions / np.maximum(compute_norms(actions), 1)[..., None]).finished
    return episodes
