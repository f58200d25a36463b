"""Missions, sensors, actions, rewards and endings, built in and a user's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.cluster.config import load_config
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.neighbours import find_nearest
from skysweep.envs.geometry.primitives import CENTRE, HALF
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import Scenario, load_scenario
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.task.batched_env import Task, TaskConfig

OWN = """
import numpy as np
from skysweep.envs.actions.base import Action, Command
from skysweep.envs.missions import Ending, Reward
from skysweep.envs.sensors import Sensor, Spec

class Altimeter(Sensor):
    offset_m: float = 0
    def spec(self, site): return Spec((1,), unit="m")
    def observe(self, raw, own): return own.position[:, 2:] + self.offset_m

class Throttle(Action):
    speed_mps: float = 1
    def spec(self): return Spec((1,), low=-1, high=1)
    def command(self, action, yaw, uavs): return Command(action * np.array([self.speed_mps, 0, 0]))

class Northing(Reward):
    beyond_m: float = 0
    def __call__(self, state): return state.position[..., 0] > self.beyond_m

class Line(Ending):
    north_m: float
    def __call__(self, state): return state.position[..., 0] > self.north_m
"""
FIELD = {
    "bounds": {"north": [-50, 50], "east": [-50, 50], "altitude": [0, 25]},
    "uavs": {"starts": [[0, 0, 6]]},
    "mission": {"kind": "goal", "goals": [[0, 30, 6]]},
    "sensors": ["goal"],
}


def run_episode(scenario, actions, simulators=EmbeddedSimulator, **rules):
    task = Task(TaskConfig(Scenario.model_validate(FIELD | scenario), **rules), 1, None, simulators)
    task.begin(0, 0)
    step = task.step()
    for action in actions:
        step = task.step(np.broadcast_to(action, (*task.shape, *task.action_spec.shape)))
    return {name: values[0] for name, values in step.observation.items()}, task


def test_own_parts_take_typed_options_that_a_config_sets_and_sweeps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_parts.py").write_text(OWN)
    arguments = [
        "scenario.sensors.height={kind: 'own_parts:Altimeter', offset_m: 100}",
        "scenario.sensors.depth=false",
        "scenario.action={kind: 'own_parts:Throttle', speed_mps: 3}",
        "scenario.endings.crossed={kind: 'own_parts:Line', north_m: 5, success: true}",
        "scenario.mission={kind: goal, goals: [[-30, 0, 6]]}",
        "scenario.uavs.starts=[[0, 0, 6]]",
        "scenario.scatter=[]",
        "reward.north={kind: 'own_parts:Northing', weight: 2}",
        "sweep.space={reward.north.beyond_m: [1, 4]}",
    ]
    config = load_config("forest", arguments).configure({"reward.north.beyond_m": 4})
    task = Task(config.get_task_config(), 1)
    task.begin(0, 0)
    step = task.step()
    assert list(step.observation) == ["goal", "velocity", "height"] and step.observation["height"] == 106
    beyond = 0
    while not step.finished:
        step = task.step(np.ones((1, 1, 1)))
        beyond += task.position[0, 0, 0] > 4
    [episode] = step.finished
    assert episode.success and task.outcomes.names[episode.outcomes[0]] == "crossed"
    assert episode.rewards[0, task.reward_names.index("north")] == 2 * beyond > 0
    with pytest.raises(SkysweepError, match=r"scenario\.action\.speed: unknown key; did you mean 'speed_mps'"):
        load_config("forest", [*arguments, "scenario.action.speed=3"])


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("scenario.sensors.sonar={}", "scenario.sensors.sonar: 'sonar' is unknown; use grey"),
        ("scenario.sensors.depth.width=0", "scenario.sensors.depth.width: input should be greater"),
        ("scenario.sensors.box={}", "sensors.box: has no target to find"),
        ("scenario.mission=pathlib:Path", "must be a subclass of"),
        ("scenario.mission.distance_m=90", "can lie outside the bounds"),
        ("reward.progres=2", "reward.progres: unknown key; did you mean 'progress'"),
        ("reward.progress=many", "reward.progress: input should be a valid number"),
        ("network.inputs=image", "choose from the scenario's sensors: depth, goal, velocity"),
        ("precise_position=true", "marker mission alone"),
    ],
)
def test_a_bad_part_gets_one_line(word, message):
    with pytest.raises(SkysweepError, match=message):
        load_config("forest", [word])


@given(st.integers(0, 2**40), st.sampled_from([("forest", 200), ("dense-forest", 450)]))
def test_a_forest_has_the_benchmarks_sizes(seed, forest):
    layout = draw_layout(load_scenario(forest[0]), seed)
    radii, ends = layout.solids[:, HALF], np.vstack([layout.starts, layout.goals])[:, :2]
    assert len(radii) == forest[1] and radii.min() >= 0.3 and radii.max() <= 1
    assert np.linalg.norm(ends[0] - ends[1]) == pytest.approx(50) and ends.sum(axis=0) == pytest.approx(0, abs=1e-9)
    assert (np.linalg.norm(layout.solids[:, None, CENTRE : CENTRE + 2] - ends, axis=-1).min(axis=1) - radii).min() >= 4


def test_sensors_and_actions_follow_the_heading():
    wall = {"at": [0, 10.5], "size": [40, 1, 30]}
    sensors = dict.fromkeys(["goal", "velocity", "compass", "range", "imu", "position", "clock"]) | {
        "depth": {"inverse": False},
        "down": {"kind": "range", "pitch_deg": -90},
    }
    scenario = {"obstacles": [wall], "sensors": sensors, "action": {"frame": "heading", "yaw": True}}
    seen, task = run_episode(scenario, [(0, 0, 0, 1)] * 2 + [(0, 0, 0, 0)] * 4 + [(0.4, 0, 0, 0)] * 4)
    east, altitude = task.position[0, 0, 1:]
    assert seen["compass"][0] == pytest.approx([0, 1], abs=0.1) and east > 1
    assert seen["goal"][0] == pytest.approx([1, 0, 0, 1], abs=0.1)
    assert seen["velocity"][0, 0] > 1.5 and abs(seen["velocity"][0, 1]) < 0.1
    assert [seen["range"][0, 0], seen["depth"][0, 0, 5, 8]] == pytest.approx([10 - east] * 2, rel=0.03)
    assert seen["down"][0, 0] == pytest.approx(altitude) == seen["position"][0, 2]
    assert seen["imu"][0, 5] == pytest.approx(-9.81, abs=0.5) and seen["clock"][0, 0] == 5


def test_noise_has_the_size_that_was_asked_for():
    seen, _ = run_episode({"sensors": {"lidar": {"beams": 720, "pitch_deg": -90, "inverse": False, "noise": 0.5}}}, [])
    assert (seen["lidar"].mean(), seen["lidar"].std()) == pytest.approx((6, 0.5), rel=0.1)


@pytest.mark.parametrize(("delay", "loss", "heard"), [(0, 0, 1), (2, 0, 1), (0, 1, 0)])
def test_a_radio_hears_those_in_range_late_or_not_at_all(delay, loss, heard):
    team = {
        "uavs": {"starts": [[0, 0, 6], [0, 5, 6], [0, 40, 6]]},
        "mission": {"kind": "goal", "goals": [[40, 0, 6]] * 3},
    }
    scenario = team | {"sensors": {"radio": {"neighbours": 2, "delay_steps": delay, "loss": loss}}}
    actions = [[(0, 0, 0), (1, 0, 0), (0, 0, 0)]] * 4
    rows, then = run_episode(scenario, actions)[0]["radio"], run_episode(scenario, actions[delay:])[1].position[0, 1]
    assert rows[..., 0].sum(axis=1).tolist() == [heard, heard, 0]
    assert rows[0, 0, 1:4] == pytest.approx((then - (0, 0, 6)) * heard, abs=1e-3)


@given(st.integers(0, 999), st.integers(1, 5), st.floats(1, 30))
def test_the_nearest_teammates_are_those_of_a_full_search(seed, count, range_m):
    rng = np.random.default_rng(seed)
    position, present = rng.uniform(0, 20, (2, 30, 3)), rng.random((2, 30)) < 0.8
    gaps = np.linalg.norm(position[:, :, None] - position[:, None], axis=-1)
    gaps[(gaps >= range_m) | (gaps == 0) | ~present[:, None] | ~present[..., None]] = np.inf
    assert find_nearest(position, present, count, range_m)[1] == pytest.approx(np.sort(gaps)[..., :count])


def test_without_the_marker_a_policy_sees_neither_it_nor_its_box():
    near = {"mission": "marker", "sensors": {"image": "grey", "box": "box"}, "target": {"centre": [15, 0, 6]}}
    (seen, _), (blind, task) = run_episode(near, []), run_episode(near, [], without=("marker",))
    behind, _ = run_episode(near | {"target": {"centre": [-15, 0, 6]}}, [])
    assert seen["box"].any() and task.state.box.any() and not blind["box"].any()
    assert np.array_equal(blind["image"], behind["image"]) and not np.array_equal(blind["image"], seen["image"])


class Broken(EmbeddedSimulator):
    def read(self):
        reading = super().read()
        reading.others.pop("depth", None)
        if reading["grey"] is not None:
            reading["grey"][:] = 0
        return reading


@pytest.mark.parametrize(("sensor", "message"), [("depth", "gives no `depth`"), ("grey", "all of one shade")])
def test_a_sensor_that_the_simulator_lacks_is_refused_at_the_first_step(sensor, message):
    task = Task(TaskConfig(Scenario.model_validate(FIELD | {"sensors": [sensor]})), 8, None, Broken)
    for world in range(8):
        task.begin(world, world)
    with pytest.raises(SkysweepError, match=message):
        task.step()
