from pathlib import Path

import numpy as np
import pytest

from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import Task, TaskConfig

EXAMPLE = Path(__file__).parents[3] / "docs/examples/landing"


@pytest.mark.parametrize(("descent_mps", "expected"), [(0.4, "landed"), (1.5, "collision")])
def test_only_a_slow_touchdown_on_the_moving_deck_is_a_landing(monkeypatch, descent_mps, expected):
    monkeypatch.syspath_prepend(EXAMPLE)
    changes = {
        "action": "velocity",
        "uavs.altitude_band": [-9, 20],
        "max_steps": 400,
        "mission.max_deck_speed_mps": 1.5,
    }
    task = Task(TaskConfig(load_scenario(EXAMPLE / "deck.yaml").changed(changes)), 1)
    task.begin(0, 0)
    step, state = task.step(), task.state
    while not step.finished:
        offset = state.goals - state.position
        velocity = state.memory["deck_velocity"] + 0.8 * offset
        velocity[..., 2] = -descent_mps * (np.hypot(*offset[0, 0, :2]) < 0.7)
        step = task.step(velocity / (5, 5, 2))
    assert task.outcomes.names[step.finished[0].outcomes[0]] == expected
    assert np.hypot(*state.poses[0, 0, :2]) > 1
