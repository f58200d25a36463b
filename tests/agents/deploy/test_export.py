import json
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch

from skysweep.agents.deploy.export import export_team
from skysweep.agents.deploy.onboard.bundle import Bundle
from skysweep.agents.deploy.onboard.pilot import OnnxPolicy, Pilot, Senses
from skysweep.agents.deploy.onboard.vehicle import require_real_sensors
from skysweep.agents.detector.choice import make_detector
from skysweep.agents.policies.policy_runner import TeamRunner
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.cluster.tracking.pyfunc import pack_team
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.bounding_boxes import to_box_values
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.rendering.camera import Camera
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.task.batched_env import Task

TRUNKS = """
import torch
from torch import nn

class Normalised(nn.Module):
    def __init__(self, network):
        super().__init__()
        layers = nn.Conv2d(1, 4, 8, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
        self.image = nn.Sequential(*layers, nn.Dropout(0.5))

    def forward(self, frames, boxes):
        return torch.cat([self.image(frames / 255), boxes], 1)

class Branching(nn.Module):
    def __init__(self, network):
        super().__init__()

    def forward(self, frames, boxes):
        return boxes + 1 if boxes[0, 4] > 0 else boxes - 1
"""


@pytest.fixture
def make_team(forest, tmp_path, monkeypatch):
    (tmp_path / "trunks_to_export.py").write_text(TRUNKS)
    monkeypatch.syspath_prepend(tmp_path)

    def make(scenario="three-gaps", changes=(), **network):
        chosen = forest if scenario == "forest" else load_scenario(scenario)
        config = PpoTrial(scenario=chosen.changed(dict(changes)))
        team = Team(config.changed({"network": {"channels": [4, 6, 8], "hidden": [16]} | network}))
        for policy in team.policies.values():
            with torch.no_grad():
                policy.mean.weight *= 50  # so that actions span their range, as trained ones do
        return team

    return make


@pytest.mark.parametrize(
    "network",
    [
        {"convolutions": "paper", "channels": [84, 42, 21], "hidden": [512, 256, 64]},
        {"shared": True, "frames": 3, "box_encoding": "corners"},
        {"inputs": "box"},
        {"parallax": 3},
        {"custom": "trunks_to_export:Normalised"},
    ],
    ids=str,
)
def test_bundle_actions_match_torch(make_team, network, tmp_path):
    team, rng = make_team(**network), np.random.default_rng(0)
    frames = rng.integers(0, 256, (7, team.config.network.stacked, 84, 84), np.uint8)
    boxes = to_box_values(np.sort(rng.random((7, 2, 2)), axis=1).reshape(7, 4))
    graphs = map(OnnxPolicy, export_team(team, None, tmp_path / "out"))
    actions = [graph({"frames": frames, "boxes": boxes})["actions"] for graph in graphs]
    np.testing.assert_allclose(
        actions, [team.step(uav, {"image": frames, "box": boxes})[0] for uav in range(3)], atol=1e-4, rtol=0
    )
    assert np.ptp(actions[0], axis=0).max() > 0.01
    assert np.allclose(actions[0], actions[1]) == team.config.network.shared


class RecordingSimulator(EmbeddedSimulator):
    """Keeps its latest reading and orders."""

    rates = None

    def read(self):
        self.reading = super().read()
        return self.reading

    def turn(self, rates):
        super().turn(rates)
        self.rates = rates

    def command(self, velocity, flying):
        super().command(velocity, flying)
        self.velocity = velocity


EVERY_SENSOR = {kind: {} for kind in ("depth", "lidar", "range", "imu", "compass", "velocity", "position", "goal")}
EVERY_SENSOR |= {"clock": {}, "colour": {"width": 40, "height": 30}, "logits": {"kind": "grey", "width": 8}}


@pytest.mark.parametrize(
    ("scenario", "changes", "network"),
    [
        ("three-gaps", {"drift_spread_mps": [0, 0, 0], "uavs.altitude_band": [1, 4]}, {"frames": 3}),
        ("forest", {}, {"memory": "gru"}),
        ("forest", {"sensors": EVERY_SENSOR, "action": "discrete"}, {"memory": "gru", "frames": 2}),
    ],
    ids=["paper", "forest", "every sensor"],
)
def test_onboard_commands_match_training_across_episodes(make_team, scenario, changes, network, tmp_path):
    team, created = make_team(scenario, changes, **network), []
    directory = next(iter(export_team(team, None, tmp_path / "out")))
    pilot, rules = Pilot(directory), team.config.get_task_config()
    assert (directory / "detector").exists() == (scenario == "three-gaps")
    assert pilot.bundle.site.uavs.starts == () and pilot.bundle.site.bounds.north == (0, 0)
    task = Task(
        rules, 1, make_detector("yolo", None), lambda *given: created.append(RecordingSimulator(*given)) or created[0]
    )
    (simulator,), state = created, task.state
    runner = TeamRunner(team, 1)
    for seed in range(2):
        task.begin(0, seed)
        step = task.step()
        pilot.forget()
        for _ in range(5):
            raw = {name: simulator.reading[name][0, 0] for name in (*pilot.sensors.cameras, *pilot.sensors.rays)}
            own = {"motion": state.motion[0, 0], "position": state.position[0, 0], "goal": state.goals[0, 0]}
            output = pilot.step(Senses(raw, state.position[0, 0, 2], **own))
            step = task.step(runner.act(step))
            np.testing.assert_allclose(output.velocity, simulator.velocity[0, 0], atol=1e-3)
            rate = None if simulator.rates is None else pytest.approx(simulator.rates[0, 0], abs=0.01)
            assert output.yaw_rate_dps == rate and not output.arrived


def test_arrival_uses_detector_box_without_box_sensor(make_team, tmp_path):
    team = make_team(inputs="image")
    pilot, layout = Pilot(next(iter(export_team(team, None, tmp_path / "out")))), draw_layout(team.config.scenario, 0)
    for distance, arrived in ((14, False), (8, True)):
        colour = Camera(layout.target - (distance, 0, 0), *[pilot.colour_px] * 2).picture(layout.solids, layout.look)
        assert pilot.decide(np.zeros((84, 84), np.uint8), colour, 5).arrived == arrived


def test_recurrent_state_survives_invalid_reading_and_resets_on_arrival(make_team, tmp_path):
    (directory,) = export_team(make_team("forest", memory="gru"), None, tmp_path / "out")
    pilot = Pilot(directory)

    def step(north=30.0, speed=0.0):
        place = {"position": np.array([0, 0, 6.0]), "goal": np.array([north, 0, 6])}
        return pilot.step(Senses({"depth": np.full((24, 32), 9, np.float32)}, 6, motion=np.full(12, speed), **place))

    first, second = step(), step()
    assert np.abs(first.velocity - second.velocity).max() > 0.01
    assert not step(north=2.1).arrived and step(north=1.9).arrived
    np.testing.assert_array_equal(step().velocity, first.velocity)
    pilot.reset_frame_stack()
    assert not step(speed=np.nan).is_finite
    np.testing.assert_array_equal(step().velocity, second.velocity)


def test_radio_bundle_exports_but_is_rejected_on_vehicle(make_team, tmp_path):
    team = make_team("forest", {"mission.uavs": 2, "sensors": {"radio": {}}}, shared=True)
    pilot = Pilot(list(export_team(team, None, tmp_path / "out"))[1])
    assert pilot.bundle.uav == 1 and pilot.bundle.arrival is None
    assert pilot.step(Senses({"radio": np.ones((6, 7))}, 6, motion=np.zeros(12), position=np.zeros(3))).is_finite
    with pytest.raises(SkysweepError, match=r"sensors\.radio: .* a vehicle has no source"):
        require_real_sensors(pilot)


UNGUARDED_SOURCE = """
import scipy
from skysweep.envs.sensors import Sensor, Spec

class Offset(Sensor):
    def spec(self, site):
        return Spec((3,))

    def observe(self, raw, own):
        return own.goal - own.position
"""


def test_export_reports_undeclared_inputs_and_missing_packages(make_team, tmp_path):
    (tmp_path / "careless.py").write_text(UNGUARDED_SOURCE)
    team, warnings = make_team("forest", {"sensors": {"offset": "careless:Offset"}}), []
    with pytest.raises(SkysweepError, match=r"sensors\.offset: .* needs_goal"):
        export_team(team, None, tmp_path / "out", warn=warnings.append)
    assert "careless imports scipy, which" in warnings[0]


TEAM_ACTIONS = """
import numpy as np
from skysweep.envs.actions import Action, Command
from skysweep.envs.sensors import Spec

class PerUavSpeed(Action):
    def spec(self):
        return Spec((3,), low=-1, high=1)

    def command(self, action, yaw, uavs):
        return Command((0 * action + (1, 0, 0)) * np.array([[3.5], [4.0]]))

class TeamMean(PerUavSpeed):
    def command(self, action, yaw, uavs):
        return Command(0 * action + action.mean(axis=1, keepdims=True))
"""


@pytest.mark.slow
def test_action_with_per_uav_parameters_uses_own_row_and_may_not_read_others(make_team, tmp_path):
    (tmp_path / "team_actions.py").write_text(TEAM_ACTIONS)
    changes = {"mission.uavs": 2, "sensors": {"clock": {}}}
    team = make_team("forest", changes | {"action": "team_actions:PerUavSpeed"}, shared=True)
    outputs = [Pilot(bundle).step(Senses({}, 6, 0)) for bundle in export_team(team, None, tmp_path / "out")]
    assert [output.velocity[0] for output in outputs] == [3.5, 4.0]
    team = make_team("forest", changes | {"action": "team_actions:TeamMean"}, shared=True)
    with pytest.raises(SkysweepError, match="reads other UAVs' actions"):
        export_team(team, None, tmp_path / "mean")


def test_each_group_has_own_sensors_action_and_limits(make_team, tmp_path):
    groups = {
        "slow": {"count": 2, "policy": "shared", "max_speed_mps": [1, 1, 1], "sensors": {"goal": {}}},
        "racer": {"vehicle": "racer", "action": "motor", "sensors": {"imu": {}}},
        "scripted": {"policy": "script:straight"},
    }
    team = make_team("forest", {"mission.uavs": 4, "groups": groups})
    _, slow, racer = map(Pilot, export_team(team, None, tmp_path / "out"))
    assert (list(slow.bundle.sensors), slow.bundle.site.uavs.max_speed_mps) == (["goal"], (1, 1, 1))
    assert (slow.bundle.uav, slow.bundle.group, racer.bundle.group, racer.bundle.arrival) == (1, (1, 2), (0, 1), None)
    output, hover = racer.step(Senses({}, 6, motion=np.zeros(12))), racer.bundle.site.vehicle.hover_command
    action = team.act(2, {"imu": np.zeros(8)})
    np.testing.assert_allclose(output.setpoint, hover + action * np.where(action < 0, hover, 1 - hover), atol=1e-4)
    assert output.mode.name == "MOTOR" and racer.bundle.site.vehicle.name == "racer"


def test_registered_model_has_signature_and_explicit_recurrent_state(make_team, tmp_path):
    team, rng = make_team("forest", {"action": "discrete", "mission.uavs": 2}, memory="gru"), np.random.default_rng(0)
    team.save(tmp_path / "model")
    pack_team(tmp_path / "model", tmp_path / "packed")
    model, memory = mlflow.pyfunc.load_model(tmp_path / "packed"), np.zeros((8, 16), np.float32)
    shapes = {one.name: one.shape for one in model.metadata.signature.inputs}
    assert shapes == {"uav": (-1,), "depth": (-1, 1, 12, 16), "goal": (-1, 4), "velocity": (-1, 4), "memory": (-1, 16)}
    for _ in range(3):
        seen = {name: rng.random((8, *shapes[name][1:]), np.float32) for name in ("depth", "goal", "velocity")}
        given = model.predict({"uav": np.repeat([0, 1], 4), "memory": memory, **seen})
        expected = [
            team.act(uav, {name: array[4 * uav : 4 * uav + 4] for name, array in seen.items()}) for uav in (0, 1)
        ]
        np.testing.assert_array_equal(given["actions"], np.concatenate(expected))
        memory = given["next_memory"]
    assert memory.any()


def test_registered_marker_model_accepts_frames_and_boxes(make_team, tmp_path):
    (team := make_team()).save(tmp_path / "model")
    pack_team(tmp_path / "model", tmp_path / "packed")
    model, frames = mlflow.pyfunc.load_model(tmp_path / "packed"), np.zeros((3, 84, 84), np.uint8)
    actions = model.predict({"uav": [0, 1, 2], "frames": frames, "boxes": np.zeros((3, 5))})
    np.testing.assert_allclose(actions[2:], team.step(2, {"image": frames[:1], "box": np.zeros((1, 5))})[0], atol=1e-6)
    assert model.metadata.signature.outputs.inputs[0].shape == (-1, 3)
    with pytest.raises(SkysweepError, match="uav, frames, either boxes or pictures"):
        model.predict({"uav": 0, "frames": frames})


@pytest.mark.slow
def test_onnx_mismatch_is_rejected_without_writing_files(make_team, tmp_path):
    with pytest.raises(SkysweepError, match="branch on a tensor's values"):
        export_team(make_team(custom="trunks_to_export:Branching"), None, tmp_path / "out")
    assert list(tmp_path.glob("out/*")) == []


def test_precise_position_baseline_is_rejected(tmp_path):
    with pytest.raises(SkysweepError, match="cannot fly on board"):
        export_team(Team(PpoTrial(precise_position=True)), None, tmp_path)


def test_existing_output_and_invalid_bundles_are_rejected(make_team, tmp_path):
    team, out = make_team(), tmp_path / "out"
    export_team(team, None, out)
    with pytest.raises(SkysweepError, match="not an empty directory"):
        export_team(team, None, out)
    with pytest.raises(SkysweepError, match=r"name one UAV's directory, such as .*uav_0"):
        Bundle.read(out)
    (out / "uav_0/bundle.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(SkysweepError, match="upgrade skysweep"):
        Bundle.read(out / "uav_0")


def test_format_2_bundle_gives_recorded_commands():
    pilot = Pilot(Path(__file__).parents[2] / "stored" / "format-2" / "bundle")
    depth, place = np.linspace(1, 20, 768, dtype=np.float32).reshape(24, 32), np.array([0, 0, 6])
    senses = Senses({"depth": depth}, 6, motion=np.linspace(0, 1, 12), position=place, goal=np.array([9, -20, 5]))
    commands = [[*output.velocity, output.yaw_rate_dps] for output in map(pilot.step, [senses] * 2)]
    np.testing.assert_allclose(
        commands, [[0.5333, 0.0149, -0.4237, -3.7983], [0.3787, -0.0256, -0.5442, -1.9365]], atol=1e-3
    )
