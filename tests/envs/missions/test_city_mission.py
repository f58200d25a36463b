import json
import shutil

import numpy as np
import pytest
import shapely

from skysweep.agents.baselines.go_to_goal import GoToGoalPolicy
from skysweep.agents.baselines.script_runner import ScriptedPolicyRunner
from skysweep.agents.deploy.export import export_team
from skysweep.agents.deploy.onboard.pilot import Pilot, Senses
from skysweep.agents.evaluation.rollouts import iter_trajectories
from skysweep.agents.policies.team import Team
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.cluster.ray.policy_evaluation import EvaluationTarget
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import BOX, CENTRE, HALF, SHAPE
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import Task, TaskConfig

BARE = {"mission.errands.ground_each_m2": 1e9}
SHORT = {"mission.errands.apart_m": [60, 100]}


@pytest.fixture(scope="module")
def city():
    return load_scenario("city")


@pytest.fixture
def village(tmp_path):
    """Nine blocks of 22 m, with streets of 11 m."""
    blocks = [shapely.box(x, y, x + 2e-4, y + 2e-4) for x in (0, 3e-4, 6e-4) for y in (0, 3e-4, 6e-4)]
    (path := tmp_path / "village.geojson").write_text(json.dumps(shapely.multipolygons(blocks).__geo_interface__))
    return path


def load_village_config(village, *overrides):
    short = "scenario.mission.errands.apart_m=[60,100]", "scenario.mission.practice.apart_m=[30,60]"
    return load_config("city", [f"scenario.city={village}", *short, *overrides])


def fly(scenario, episodes, speed_mps=2):
    task = Task(TaskConfig(scenario), episodes)
    pilots = ScriptedPolicyRunner(GoToGoalPolicy(speed_mps=speed_mps), scenario, episodes)
    flights = sorted(iter_trajectories(task, range(episodes), pilots.act), key=lambda flight: flight.episode.seed)
    return flights, np.array(task.outcomes.names)[[flight.episode.outcomes for flight in flights]]


def test_an_episode_has_the_missions_sizes(city):
    layout, buildings = draw_layout(city, 1), city.mission.buildings(city)
    assert len(layout.starts) == 3 and (np.linalg.norm(layout.goals - layout.starts, axis=1) >= 600).all()
    assert layout.starts[:, 2].min() > 3 and layout.starts[:, 2].max() < 10 and np.diff(layout.starts[:, 2]).min() > 2
    assert (2 * layout.solids[:, HALF + 2]).min() >= 12
    assert np.array_equal([city.bounds.north, city.bounds.east], buildings.bounds)
    trunks = shapely.points(layout.solids[layout.solids[:, SHAPE] != BOX, CENTRE : CENTRE + 2])
    for paths in (layout.routes, layout.tracks):
        near = shapely.union_all([shapely.LineString(way[:, :2]).buffer(20) for way in paths]) - buildings.outline
        assert near.area / near.contains(trunks).sum() == pytest.approx(150, rel=0.1)
    assert np.array_equal(draw_layout(city, 1).solids, layout.solids)


@pytest.mark.slow
def test_the_planner_alone_arrives_only_without_trunks_and_flying_at_the_goal_never_does(city):
    flights, outcomes = fly(city.changed(BARE), 2)
    assert (outcomes == "arrived").all()
    for flight in flights:
        layout = draw_layout(city, flight.episode.seed)
        assert (flight.episode.aims == layout.goals).all()
        flown = np.linalg.norm(np.diff(flight.track, axis=0), axis=2).sum(axis=0)
        shortest = [shapely.LineString(route).length for route in layout.routes]
        assert 1 < flight.episode.figures["route_ratio"] == pytest.approx(np.mean(flown / shortest), abs=0.005)
    assert (fly(city, 2)[1] == "collision").all()
    assert (fly(city.changed(BARE | {"mission.guided": False}), 2)[1] == "collision").all()


def test_each_uav_has_three_times_its_shortest_routes_time(city):
    scenario = city.changed(BARE | SHORT)
    (flight,), outcomes = fly(scenario, 1, speed_mps=0.1)
    seconds = [3 * shapely.LineString(route).length / 5 for route in draw_layout(scenario, 0).routes]
    assert (outcomes == "timeout").all() and flight.episode.steps * 0.25 == pytest.approx(seconds, abs=0.25)


def test_training_flies_short_routes_and_evaluation_long_ones():
    config = load_config("city").trial
    layouts = (draw_layout(one.scenario, 0) for one in (config.for_training(), config.get_evaluation_config()))
    short, long = (np.linalg.norm(layout.goals - layout.starts, axis=1) for layout in layouts)
    assert short.max() <= 120 and long.min() >= 600


def test_a_city_file_is_an_input_and_a_model_flies_without_it(village, tmp_path):
    experiment = load_village_config(village, "evaluation.episodes=0", "compute.worlds=1")
    assert experiment.inputs() == [str(village)]
    assert np.ptp(experiment.trial.scenario.bounds.north) == pytest.approx(88.5 + 30, abs=3)
    moved_file = shutil.move(village, tmp_path / "copy.geojson")
    trainer = experiment.configure({}).trainer(Surroundings(tmp_path, inputs={str(village): moved_file}))
    trainer.finish(tmp_path)
    trainer.close()
    moved_file.unlink()
    scenario = EvaluationTarget.load(str(tmp_path / "model"), {}).config.scenario
    assert np.array_equal(
        draw_layout(scenario, 0).solids[:, SHAPE] == BOX, np.arange(len(draw_layout(scenario, 0).solids)) < 36
    )
    assert (
        np.ptp(EvaluationTarget.load(str(tmp_path / "model"), {"scenario.city": None}).config.scenario.bounds.north)
        > 900
    )


def test_a_scenario_names_its_city_from_its_own_directory(city, village):
    (path := village.with_name("own.yaml")).write_text(city.changed({"city": village.name}).model_dump_json())
    assert np.ptp(load_scenario(path).bounds.east) < 130


@pytest.mark.parametrize(
    ("text", "cause"), [('{"features": [', "is not valid JSON"), ('{"features": []}', "holds no buildings")]
)
def test_a_broken_city_is_refused_when_the_config_is_read(village, text, cause):
    village.write_text(text)
    with pytest.raises(SkysweepError, match=cause):
        load_village_config(village)


def test_a_city_that_is_too_small_or_in_another_mission_is_refused(village):
    with pytest.raises(SkysweepError, match="hardly any two points 600 m apart"):
        load_config("city", [f"scenario.city={village}"]).trial.check({str(village): village})
    with pytest.raises(SkysweepError, match="only the `city` mission"):
        load_config("forest", [f"scenario.city={village}"])


def test_a_bundle_carries_the_planner_and_commands_what_the_team_does(village, tmp_path):
    config = load_village_config(village, "scenario.mission.uavs=1", "network.inputs=goal", "network.hidden=[8]").trial
    team, task = Team(config), Task(config.get_task_config(), 1)
    team.policy(0).mean.weight.data *= 100
    (directory,) = export_team(team, None, tmp_path / "bundles")
    script, pilot, state = ScriptedPolicyRunner(GoToGoalPolicy(), config.scenario, 1), Pilot(directory), task.state
    task.begin(0, 0)
    step, goal = task.step(), draw_layout(config.scenario, 0).goals[0]

    def decide(goal):
        position = state.position[0, 0]
        return pilot.step(Senses({}, position[2], motion=state.motion[0, 0], position=position, goal=goal))

    for _ in range(20):
        action = team.step(0, {"goal": step.observation["goal"][0]})[0]
        command = config.scenario.action.command(action[None], state.yaw, config.scenario.uavs)
        assert decide(goal).velocity[:2] == pytest.approx(command.velocity[0, 0, :2], abs=1e-3)
        step = task.step(script.act(step))
    assert decide(state.position[0, 0] + 0.1).arrived
    assert not decide(np.array([0.0, 0, 6])).is_finite  # inside the middle block, so the UAV holds its position


@pytest.mark.parametrize("radius_m", [0.1, 0.8])
def test_proximity_is_measured_from_the_vehicles_body(city, monkeypatch, radius_m):
    state = Task(TaskConfig(city.changed({"vehicle.radius_m": radius_m})), 1).state
    clearance = radius_m + city.mission.margin_m * np.array([[0, 0.5, 1]])
    monkeypatch.setattr(type(state), "clearance", lambda state, limit_m, *_: np.minimum(clearance, limit_m))
    assert city.mission.proximity(state)[0] == pytest.approx([1, 0.5, 0], abs=1e-6)
