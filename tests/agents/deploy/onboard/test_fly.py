"""`skysweep fly` as its own process, against a free-running `sim serve`."""

import json
import signal
import time

import numpy as np
import pytest
import torch

from skysweep.agents.deploy.export import export_team
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.core.errors import SkysweepError
from skysweep.envs.adapters.external_evaluation import iter_refereed_episodes
from skysweep.envs.config.termination import Outcome
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.scene.task_config import TaskConfig
from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.protocol.poses import make_vector, to_array

from .recording_proxy import RecordingProxy

pytestmark = pytest.mark.slow
SET_UP = {"getServerVersion", "getHomeGeoPoint", "getSettingsString", "listVehicles", "ping"}
CONTROL = {"enableApiControl", "isApiControlEnabled", "armDisarm", "moveByVelocity"}


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def motion(client, part, name="uav_0"):
    return to_array(client.call("simGetGroundTruthKinematics", name)[part])


def read_clock_s(client):
    return client.call("getBarometerData", "", "")["time_stamp"] / 1e9


def is_cruising(client):
    return motion(client, "linear_velocity")[0] > 2


def is_stationary(client):
    return np.linalg.norm(motion(client, "linear_velocity")) < 0.05


def read_report(process, exit_code=0):
    output, errors = process.communicate(timeout=100)
    assert process.returncode == exit_code, errors
    return json.loads(output)


def test_independent_processes_complete_consecutive_episodes(serve, fly, bundles, lanes, skysweep, tmp_path):
    address, _ = serve()
    with pytest.raises(SkysweepError, match="nothing flies uav_0"):
        next(iter_refereed_episodes(lanes, address, AirSimConfig(timeout_s=1), [0]))
    pilots = [fly(bundle, "--address", address) for bundle in bundles]
    (tmp_path / "lanes.json").write_text(lanes.model_dump_json())
    scored = skysweep("scenario", "referee", tmp_path / "lanes.json", "--address", address, "--episodes=2", "--json")
    assert json.loads(scored.stdout)["outcomes"] == [["arrived", "arrived"]] * 2

    zone = {"at": [7, -4], "radius": 3.5, "top_radius": 3.5, "height": 20}
    for changes, outcomes in (
        ({"no_fly_zones": [zone]}, [Outcome.ZONE, Outcome.ARRIVED]),
        ({"obstacles": [{"at": [5, 0], "size": [1, 9, 20]}]}, [Outcome.COLLISION] * 2),
    ):
        ((episode, longest_gap_s),) = iter_refereed_episodes(lanes.changed(changes), address, AirSimConfig(), [0])
        assert episode.outcomes.tolist() == outcomes
        assert longest_gap_s > 0
    for pilot, name in zip(pilots, lanes.uav_names, strict=True):
        pilot.send_signal(signal.SIGINT)
        report = read_report(pilot)
        assert report["vehicle"] == name
        assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["p99"]


def test_holds_position_in_wind_on_camera_faults_without_reading_position(serve, fly, bundles):
    address, _ = serve()
    proxy = RecordingProxy(address)
    pilot = fly(bundles[0], "--address", proxy.address)
    with AirSimClient(address) as client:
        client.call("simSetWind", make_vector((0, 6, 0)))
        wait_until(lambda: is_cruising(client))
        proxy.fault = "late"
        wait_until(lambda: is_stationary(client))  # a command of zero would drift at 0.2 m/s
        request_count, since_s = len(proxy.get_calls("simGetImages")), read_clock_s(client)
        wait_until(lambda: read_clock_s(client) > since_s + 1.5)
        assert len(proxy.get_calls("simGetImages")) == request_count
        for fault in ("empty", "refused", "frozen", None):
            proxy.fault = None
            wait_until(lambda: proxy.get_calls("moveByVelocity")[-1][0] == 2.5)
            proxy.fault = fault
            wait_until(lambda: not proxy.fault or proxy.get_calls("moveByVelocity")[-1][:3] == [0, 0, 0])
        pilot.terminate()
        assert read_report(pilot)["steps_without_frame"] >= 4
    assert proxy.get_calls("moveByVelocity")[-1][:3] == [0, 0, 0]
    assert {method for method, _ in proxy.calls.values()} == SET_UP | CONTROL | {
        "simSetCameraFov",
        "simSetCameraPose",
        "simGetImages",
        "getBarometerData",
    }
    assert {arguments[-1] for arguments in proxy.get_calls("moveByVelocity")} == {"uav_0"}


def test_takes_off_follows_simulator_clock_and_stops_at_target(serve, fly, bundles, lanes, tmp_path):
    (tmp_path / "lanes.json").write_text(lanes.model_dump_json())
    address, _ = serve("--scenario", tmp_path / "lanes.json", "--dialect", "cosys")
    proxy = RecordingProxy(address)
    pilot = fly(bundles[0], "--address", proxy.address, "--until-arrival")
    with AirSimClient(address) as client:
        wait_until(lambda: proxy.get_calls("moveByVelocity"))
        began_s = read_clock_s(client)
        client.call("simPause", True)
        poll_count = len(proxy.get_calls("getBarometerData"))
        wait_until(lambda: len(proxy.get_calls("getBarometerData")) > poll_count + 3)
        frames = len(proxy.get_calls("simGetImages"))
        wait_until(lambda: len(proxy.get_calls("getBarometerData")) > poll_count + 6)
        assert len(proxy.get_calls("simGetImages")) == frames
        client.call("simPause", False)
        report = read_report(pilot)
        assert report["arrivals"] == 1
        assert report["steps"] <= (read_clock_s(client) - began_s) / lanes.step_s + 4
        wait_until(lambda: is_stationary(client))
        north, _, down = motion(client, "position")
        assert 7 < north < 19 and 2.5 < -down < 10


def test_regains_control_after_reset_and_hovers_after_process_is_killed(serve, fly, bundles):
    address, server = serve()
    pilots = [fly(bundle, "--address", address) for bundle in bundles]
    with AirSimClient(address) as client:
        wait_until(lambda: is_cruising(client) and client.call("isApiControlEnabled", "uav_1"))
        client.call("reset")
        wait_until(lambda: is_cruising(client) and motion(client, "position")[2] < -2)
        pilots[0].kill()
        wait_until(lambda: motion(client, "linear_velocity")[0] < 0.1)
        assert motion(client, "position")[2] < -2
    unknown_vehicle = fly(bundles[0], "--address", address, "--vehicle", "Drone9")
    assert "give --vehicle one of uav_0, uav_1" in unknown_vehicle.communicate()[1]
    server.kill()
    report = read_report(pilots[1], exit_code=1)
    assert address in report["error"] and report["steps"] > 0


def test_goal_is_read_from_simulator_or_command_line(serve, fly, forest, forest_bundle):
    sparse_forest = forest.changed({"mission.distance_m": 14, "scatter.0.gap": 12, "scatter.0.count": 30})
    address, _ = serve(scenario=sparse_forest)
    pilot = fly(forest_bundle, "--address", address)
    assert "holding: no goal" in pilot.stderr.readline()
    for seed, (episode, _) in enumerate(iter_refereed_episodes(sparse_forest, address, AirSimConfig(), range(3))):
        assert episode.success and np.linalg.norm(episode.ends - draw_layout(sparse_forest, seed).goals) < 2
    pilot.terminate()
    assert read_report(pilot)["steps"] > 10
    with AirSimClient(address) as client:
        assert client.call("simListSceneObjects", "skysweep_.*") == []
        client.call("reset")
        assert (
            read_report(fly(forest_bundle, "--address", address, "--goal=-9,6,5", "--until-arrival"))["arrivals"] == 1
        )
        wait_until(lambda: is_stationary(client))
        assert np.linalg.norm(motion(client, "position") - (-9, 6, -5)) < 3


USER_MODULES = {
    "far_mission": """
import torch
from skysweep.envs.missions import Goal

class DistantGoal(Goal):
    pass
""",
    "far_parts": """
from typing import ClassVar
from far_speeds import SLOW
from skysweep.envs.actions import DiscreteAction
from skysweep.envs.sensors import Sensor, Spec

class Ticks(Sensor):
    needs_motion: ClassVar[bool] = False
    scale: float = 1

    def spec(self, site):
        return Spec((1,))

    def observe(self, raw, own):
        return self.scale * own.time_s[:, None]

class ScaledDiscreteAction(DiscreteAction):
    def command(self, action, yaw, uavs):
        return super().command(action, yaw, uavs.model_copy(update={"max_speed_mps": SLOW}))
""",
    "far_speeds": "SLOW = (1, 1, 1)",
}


def test_user_components_run_without_mission_module_or_position(serve, fly, tmp_path, monkeypatch):
    for name, source in USER_MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    parts = {"sensors": {"ticks": {"kind": "far_parts:Ticks", "scale": 2}}, "mission.kind": "far_mission:DistantGoal"}
    parts["action"] = {"kind": "far_parts:ScaledDiscreteAction", "moves": [[0, 0, 0, 0], [1, 0, 0, 0.5]]}
    team, warnings = Team(PpoTrial(scenario=load_scenario("forest").changed(parts))), []
    with torch.no_grad():
        team.policy(0).mean.bias[1] = 9
    (bundle,) = export_team(team, None, tmp_path / "out", warn=warnings.append)
    assert sorted(path.stem for path in (bundle / "code").iterdir()) == ["far_parts", "far_speeds"] and not warnings

    proxy = RecordingProxy(serve(scenario=team.config.scenario)[0])
    read_report(fly(bundle, "--address", proxy.address, "--steps", "8", "--trust-code"))
    *moves, brake = proxy.get_calls("moveByVelocity")
    np.testing.assert_allclose([np.hypot(*move[:2]) for move in moves], [1] * 8, atol=1e-6)
    assert [move[5] for move in (moves[0], brake)] == [{"is_rate": True, "yaw_or_rate": rate} for rate in (45, 0)]
    assert max(move[1] for move in moves) > 0.1  # forward is no longer north
    calls = {method for method, _ in proxy.calls.values()}
    assert calls == SET_UP | CONTROL | {"getBarometerData", "getImuData", "simListSceneObjects"}


def test_external_evaluation_moves_target_and_applies_mission_terminations(serve):
    follow = load_scenario("follow").changed({"max_steps": 24, "scatter": [], "sensors.depth.width": 40})
    address, _ = serve(scenario=follow)
    with AirSimClient(address) as client:
        client.take_control(["uav_0"])  # and it hovers
        proxy, names = RecordingProxy(address), TaskConfig(follow).outcomes().names
        for changes, outcome in (({"speed_mps": [0, 0]}, "followed"), ({"speed_mps": [4, 4]}, "left_behind")):
            scenario = follow.changed({"mission": {"kind": "follow", "turn_dps": 0, "unseen_s": 30, **changes}})
            ((episode, _),) = iter_refereed_episodes(
                scenario, proxy.address if outcome == "followed" else address, AirSimConfig(), [0]
            )
            assert names[episode.outcomes[0]] == outcome and episode.figures["share_in_view"] > 0
    assert proxy.get_calls("simGetDetections") and {call[1] for call in proxy.get_calls("simSetCameraFov")} == {
        follow.uavs.camera.fov_deg
    }  # the pilot's field of view is unchanged


def test_body_rate_bundle_uses_airsim_rate_call_and_brakes_by_velocity(serve, fly, forest, tmp_path):
    scenario = forest.changed({"action": "body_rate", "sensors": {"clock": {}}})
    team = Team(PpoTrial(scenario=scenario))
    team.policy(0).mean.load_state_dict(
        {"weight": 0 * team.policy(0).mean.weight, "bias": torch.tensor([0, 0, 0.5, 0])}
    )
    (bundle,) = export_team(team, None, tmp_path / "out")
    proxy = RecordingProxy(serve(scenario=scenario)[0])
    read_report(fly(bundle, "--address", proxy.address, "--steps", "3"))
    expected = [0, 0, scenario.vehicle.controller.max_rate_rad_s[2] / 2, scenario.vehicle.hover_thrust]
    np.testing.assert_allclose([call[:4] for call in proxy.get_calls("moveByAngleRatesThrottle")], [expected] * 3)
    assert [call[:3] for call in proxy.get_calls("moveByVelocity")] == [[0, 0, 0]]
