from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.missions.pursuit_evasion import PursuitEvasion
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import Task, TaskConfig

SCENARIO = load_scenario("pursuit-evasion")
PILLAR = {"shape": "cylinder", "at": [0, 10], "size": [3, 3, 30]}


def start_task(**changes):
    """The evader is at the centre. One pursuer sees it, one is behind a pillar, and one is out of range."""

    class Fixed(PursuitEvasion):
        def draw(self, site, rng):
            return replace(
                super().draw(site, rng), starts=np.array([[-9.0, 0, 6], [0, 20, 6], [20, -20, 6], [0, 0, 6]])
            )

    scenario = SCENARIO.changed({"scatter": [], "obstacles": [PILLAR]} | changes)
    task = Task(TaskConfig(scenario.model_copy(update={"mission": Fixed()})), 1)
    task.begin(0, 0)
    return task, task.step()


@given(st.integers(0, 10**6))
def test_layout_has_the_missions_sizes(seed):
    layout = draw_layout(SCENARIO, seed)
    assert len(layout.solids) == 30 and np.linalg.norm(layout.starts[:3] - layout.starts[3], axis=1).min() >= 20


def test_sight_has_range_and_occlusion_and_the_radio_carries_it():
    observations = start_task()[1].observations
    assert observations["pursuers"]["sighting"][0, :, 0, :3].tolist() == [[1, 9, 0], [0, 0, 0], [0, 0, 0]]
    assert observations["evader"]["sight"][0, 0, :, 0].tolist() == [1, 0, 0]
    message = observations["pursuers"]["radio"][0, 1, 0]
    assert (message[1:3] + message[9:11]).tolist() == [0, -20]


def test_sight_has_a_field_of_view():
    assert not start_task(**{"groups.evader.sensors.sight.fov_deg": 180})[1].observations["evader"]["sight"].any()


@pytest.mark.parametrize(
    ("pursuer", "evader", "outcome", "winner"),
    [(1, 0, "caught", "pursuers"), (0, 1, "bounds", "pursuers"), (-1, 0, "escaped", "evader")],
)
def test_each_side_wins_by_its_own_rule(pursuer, evader, outcome, winner):
    task, step = start_task(max_steps=40)
    actions = np.zeros((1, 4, 3))
    actions[0, 0, 0], actions[0, 3, 0] = pursuer, evader
    while not step.finished:
        step = task.step(actions)
    [episode] = step.finished
    assert task.outcomes.names[episode.outcomes[3]] == outcome
    assert episode.group_success == {name: name == winner for name in ("pursuers", "evader")}


def test_closing_and_fleeing_count_only_a_uavs_own_movement():
    state = start_task()[0].state
    state.moved[...], (before := state.memory["extrapolated_before"])[...] = True, state.position
    before[0, 0] += (-1, 0, 0.5)
    before[0, 3] += (-1, 0, 0)
    mission = SCENARIO.mission
    assert mission.closing(state)[0] == pytest.approx([1.5, 0, 0, 0])
    expected = (9 - 8) * (1 - 9 / 25) + (20 - np.hypot(20, 1)) * (1 - 20 / 25)
    assert mission.fleeing(state)[0] == pytest.approx([0, 0, 0, expected])


def test_closing_aims_ahead_of_a_moving_evader():
    """At 2 m/s east, the evader is extrapolated by 1.2 m, and led by the maximum of 3 s."""
    state = start_task()[0].state
    state.position[0, 0], state.velocity[0, 3] = (-20, 1.2, 6), (0, 2, 0)
    state.memory["extrapolated_before"][0, 0] = (-20, 0.2, 6)
    assert SCENARIO.mission.closing(state)[0, 0] == pytest.approx(np.hypot(20, 7) - np.hypot(20, 6))


def test_proximity_is_measured_from_the_extrapolated_position():
    """The pillar's surface is 8.5 m east of the evader, and its position is extrapolated by 0.6 s."""
    state = start_task()[0].state
    assert SCENARIO.mission.proximity(state)[0, 3] == 0
    state.velocity[0, 3] = (0, 12, 0)
    assert SCENARIO.mission.proximity(state)[0, 3] == pytest.approx(1 - (8.5 - 7.2 - state.radius_m[3]) / 2)


def test_more_pursuers_than_fit_are_rejected():
    narrow = {"bounds.north": [-4, 4], "bounds.east": [-4, 4], "mission.start_distance_m": 4, "scatter": []}
    with pytest.raises(SkysweepError, match=r"groups\.pursuers\.count: only \d+ of 60 fit"):
        draw_layout(SCENARIO.changed(narrow | {"groups.pursuers.count": 60}), 0)
