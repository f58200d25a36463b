import numpy as np
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.missions import Ending, Goal, Reward, ending
from skysweep.envs.rewards import RewardWeights
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.sensors import Sensor, Spec
from skysweep.envs.task.batched_env import Task, TaskConfig

TEAM = load_scenario("forest").changed({"mission.uavs": 3, "scatter": []})


def start_task(reward=None, **changes):
    task = Task(TaskConfig(TEAM.model_copy(update=changes), RewardWeights(**{"mine": reward} if reward else {})), 2)
    for index in range(2):
        task.begin(index, index)
    task.step()
    return task


def make_term(base, function):
    return type("Term", (base,), {"__call__": lambda self, state: function(state), "__module__": __name__})()


def subtract_in_place(goals, position):
    goals -= position
    return goals


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda state: state.distance[:, 0], r"expected the shape .* \(2, 3\).* got \(2,\)"),
        (lambda state: state.position, r"expected the shape .* got \(2, 3, 3\)"),
        (lambda state: None, "expected numbers, got NoneType"),
        (lambda state: subtract_in_place(state.goals, state.position)[..., 0], "writes to the true state"),
        (lambda state: subtract_in_place(state.distance, 1), "writes to the true state"),
        (lambda state: subtract_in_place(state.velocity, 1)[..., 0], "writes to the true state"),
    ],
)
def test_invalid_reward_term_is_refused_by_name(function, message):
    with pytest.raises(SkysweepError, match=f"reward.mine: {message}"):
        start_task(make_term(Reward, function))


def test_ending_that_returns_floats_is_refused_by_name():
    with pytest.raises(SkysweepError, match=r"endings\.far: expected booleans, got values of type float64"):
        start_task(endings={"far": make_term(Ending, lambda state: state.distance)})


@pytest.mark.parametrize(
    ("observe", "error", "message"),
    [
        (lambda own: subtract_in_place(own.goal, own.position), SkysweepError, "writes to the true state"),
        (lambda own: own.goal * np.nan, FloatingPointError, "the observation is not finite"),
    ],
)
def test_invalid_sensor_is_refused_by_name(observe, error, message):
    methods = {"spec": lambda self, site: Spec((3,)), "observe": lambda self, raw, own: observe(own)}
    with pytest.raises(error, match=f"sensors.mine: {message}"):
        start_task(sensors={"mine": type("Offset", (Sensor,), methods | {"__module__": __name__})()})


def test_figure_may_not_replace_a_column():
    class ReservedFigureMission(Goal):
        def figures(self, state, world):
            return {"success": 0.5}

    task = start_task(mission=ReservedFigureMission(uavs=3), max_steps=1)
    with pytest.raises(SkysweepError, match="'success' names a column"):
        task.step(np.zeros((2, 3, 4)))


def test_begin_sees_the_new_episodes_distance():
    distances = []

    class Recording(Goal):
        def begin(self, state, world, layout, rng):
            distances.append(state.distance[world, 0])

    task = start_task(mission=Recording(uavs=3))
    for _ in range(8):
        task.step(np.ones((2, 3, 4)))
    task.begin(0, 5)
    assert distances == pytest.approx([50] * 3)


@pytest.mark.parametrize("failure_rate", [0.3, 1])
def test_failed_draw_is_drawn_again_and_a_broken_one_is_named(failure_rate):
    class Flaky(Goal):
        def draw(self, site, rng):
            if rng.bit_generator.seed_seq.entropy and rng.random() < failure_rate:
                raise ZeroDivisionError
            return super().draw(site, rng)

    task = Task(TaskConfig(TEAM.model_copy(update={"mission": Flaky(uavs=3)})), 40)
    if failure_rate == 1:
        with pytest.raises(SkysweepError, match=r"Flaky.draw raised ZeroDivisionError\(\) 10 times for the seed 5"):
            task.begin(0, 5)
    else:
        task.enable_auto_reset((1,), 64)
        assert task.step().started.all()


def test_crash_ends_at_the_point_of_contact():
    wall = {
        "obstacles": [{"at": [30, 0], "size": [1, 60, 30]}],
        "scatter": [],
        "step_s": 1,
        "action": {"frame": "world"},
    }
    uavs = {"uavs.starts": [[-30, 0, 6]], "uavs.max_speed_mps": [20, 20, 2], "mission.goals": [[39, 0, 6]]}
    task = Task(TaskConfig(load_scenario("forest").changed(wall | uavs | {"mission.random_heading": False})), 1)
    task.begin(0, 0)
    step = task.step()
    while not step.finished:
        step = task.step(np.array([[[1.0, 0, 0]]]))
    assert step.finished[0].ends[0, 0] == pytest.approx(30 - 0.5 - 0.35, abs=0.02)


@pytest.mark.parametrize(("max_speed_mps", "outcome"), [(5, "landed"), (0.1, "collision")])
def test_mission_can_allow_a_slow_contact(max_speed_mps, outcome):
    class Landing(Goal):
        def allows_contact(self, state):
            return -state.velocity[..., 2] < max_speed_mps

        @ending(success=True)
        def landed(self, state):
            return state.contact

    uavs = TEAM.uavs.model_copy(update={"altitude_band": (-5, 10)})
    task, finished = start_task(mission=Landing(uavs=3), uavs=uavs), []
    while not finished:
        finished = task.step(np.tile([0, 0, -0.5, 0], (2, 3, 1))).finished
    assert {task.outcomes.names[code] for code in finished[0].outcomes} == {outcome}
