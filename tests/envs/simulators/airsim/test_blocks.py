"""A stock level: blocks around a raised player start, Blocks' meshes, and state that survives `reset`."""

import math
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.envs.adapters.external_evaluation import iter_refereed_episodes
from skysweep.envs.config.control_mode import ControlMode
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.scene.task_config import TaskConfig, get_sensor_request
from skysweep.envs.simulator import ATTITUDE, SPECIFIC_FORCE, Sensors, Status
from skysweep.envs.simulators.airsim.client import level_probe
from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.client.sensor_reader import SensorReader
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.diagnostics import check_server
from skysweep.envs.simulators.airsim.instances import address_lock
from skysweep.envs.simulators.airsim.protocol.geodesy import convert_to_geodetic, convert_to_ned
from skysweep.envs.simulators.airsim.protocol.poses import make_pose, make_vector, to_array
from skysweep.envs.simulators.airsim.protocol.settings_file import GeoPointSection
from skysweep.envs.simulators.airsim.settings_generator import SensorRequirements, write_settings
from skysweep.envs.simulators.airsim.simulator import attach
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.task.batched_env import Task

pytestmark = pytest.mark.slow
FOREST = load_scenario("forest").changed({"vehicle.physics_step_s": 0.0125})  # the step of `sim serve`
ONE = np.ones((1, 1), bool)
FREE_YAW = {"Stabilization": 1, "Pitch": 0, "Roll": 0}


def make_settings():
    return write_settings(SensorRequirements.of(FOREST), AirSimConfig(clock_speed=100, camera_ahead_m=0), 0)


@pytest.fixture(scope="module")
def server(serve):
    return serve(make_settings(), "--level", "blocks")


@pytest.fixture
def client(server):
    with AirSimClient(server.address) as client:
        yield client


@pytest.fixture
def open_simulator(closing, server):
    def open_at(scenario=FOREST, sensors=None, address=server.address, **config):
        config = AirSimConfig(addresses=[address], camera_ahead_m=0, **config)
        return closing(attach(config)(scenario, 1, sensors or get_sensor_request(scenario)))

    return open_at


def assert_matches_embedded(simulator, read_until_ready, episode_count=3, step_count=12, min_match=0.995):
    """Fly aggressive turns. Compare each path with the same commands' and each image with the same pose's."""
    embedded, renderer = (EmbeddedSimulator(FOREST, 1, get_sensor_request(FOREST)) for _ in range(2))
    matches, rng = [], np.random.default_rng(0)
    for seed in range(episode_count):
        for target in (simulator, embedded):
            target.reset(0, layout := draw_layout(FOREST, seed))
        for _ in range(step_count):
            reading, expected = read_until_ready(simulator), embedded.read()
            assert reading.status.tolist() == [Status.READY]
            if expected.contact.any() or reading.contact.any():
                break
            assert reading.path == pytest.approx(expected.path, abs=0.1)
            renderer.reset(0, replace(layout, starts=reading.position[0], headings=reading.motion[0, :, ATTITUDE + 2]))
            matches.append(np.abs(reading["depth"] - renderer.read()["depth"]) < 0.05)
            velocity, yaw_rate = rng.uniform(-4, 4, (1, 1, 3)) * (1, 1, 0.2), rng.uniform(-90, 90, (1, 1))
            for target in (simulator, embedded):
                target.turn(yaw_rate)
                target.command(velocity, ONE)
        read_until_ready(simulator)
    assert len(matches) > episode_count * step_count / 2 and np.mean(matches) > min_match
    assert reading.metrics["restarts"] == reading.metrics["lapsed_moves"] == 0


@given(st.floats(-89, 89), st.floats(-180, 180), st.tuples(*[st.floats(-3000, 3000)] * 3))
def test_geodetic_conversion_round_trips(latitude, longitude, ned):
    origin = GeoPointSection(Latitude=latitude, Longitude=longitude)
    assert convert_to_ned(convert_to_geodetic(np.array(ned), origin), origin) == pytest.approx(ned, abs=1e-3)


def test_arc_minute_at_the_equator_has_its_wgs84_length():
    point = {"latitude": 1 / 60, "longitude": 1 / 60, "altitude": 0}
    ned = convert_to_ned(point, GeoPointSection(Latitude=0, Longitude=0, Altitude=0))
    assert ned[:2] == pytest.approx([1842.9, 1855.3], abs=0.1)


def test_default_config_finds_clear_ground_and_matches_embedded(open_simulator, client, read_until_ready, caplog):
    assert_matches_embedded(open_simulator(), read_until_ready)
    assert client.call("simGetObjectPose", "uav_0")["position"]["x_val"] > 85 and not caplog.text


def test_box_target_uses_the_chamfered_cube_and_stands_at_its_altitude(open_simulator, client, read_until_ready):
    scenario = load_scenario("three-gaps").changed({"uavs.starts": [[80, 0, 6]], "no_fly_zones": []})
    simulator = open_simulator(scenario, Sensors())
    simulator.reset(0, layout := draw_layout(scenario, 0))
    assert read_until_ready(simulator).position[0] == pytest.approx(layout.starts, abs=0.05)
    target = to_array(
        client.call("simGetObjectPose", min(client.call("simListSceneObjects", "skysweep_.*")))["position"]
    )
    assert target[2] == pytest.approx(1.02 - layout.target[2], abs=0.01)
    assert target[0] - layout.target[0] + scenario.bounds.north[0] >= 85


@pytest.mark.parametrize("config", [{"origin": (0, 0, 1.02)}, {"find_origin": False}, {"objects": "level"}])
def test_blocked_start_is_a_scenario_error_without_restart(open_simulator, client, read_until_ready, config):
    north, east, _ = to_array(client.call("simGetObjectPose", "TemplateCube_Rounded_0")["position"])
    simulator = open_simulator(**config)
    simulator.reset(0, replace(draw_layout(FOREST, 0), starts=np.array([[north, east, 3]])))
    with pytest.raises(SkysweepError, match=r"^the start .* of uav_0 is blocked by 'TemplateCube_.*airsim\.origin"):
        read_until_ready(simulator)


def test_level_without_clear_area_is_rejected(open_simulator, read_until_ready, monkeypatch):
    monkeypatch.setattr(level_probe, "_SEARCH_RINGS", 1)
    (simulator := open_simulator()).reset(0, draw_layout(FOREST, 0))
    with pytest.raises(SkysweepError, match=r"no flat, clear area of 120 x 120 m .*airsim\.find_origin=false"):
        read_until_ready(simulator)


def test_referee_rejects_the_default_origin_and_names_one_that_works(server, client):
    client.call("reset")
    client.take_control(["uav_0"])
    scenario = FOREST.changed({"max_steps": 2})
    with pytest.raises(SkysweepError, match=r"airsim\.origin=\[\d+,0,1\.02\]") as error:
        next(iter_refereed_episodes(scenario, server.address, AirSimConfig(), [0]))
    origin = str(error.value).partition("[")[2].partition("]")[0].split(",")
    ((episode, _),) = iter_refereed_episodes(scenario, server.address, AirSimConfig(origin=origin), [0])
    assert TaskConfig(scenario).outcomes().names[episode.outcomes[0]] == "timeout"


def test_wind_camera_state_and_objects_of_a_killed_run_have_no_effect(open_simulator, client, read_until_ready):
    client.call("simSetWind", make_vector((12, 0, 0)))
    client.call("simSetCameraPose", "skysweep_depth", make_pose((1, 0, 0), (0, 0, 1)), "uav_0")
    client.call("simSetCameraFov", "skysweep_depth", 40.0, "uav_0")
    leftover = (
        "skysweep_0123abcd_00000_solid",
        "Sphere",
        make_pose((180, 0, 0)),
        make_vector((90, 90, 90)),
        False,
        False,
    )
    client.call("simSpawnObject", *leftover)
    assert_matches_embedded(open_simulator(), read_until_ready, episode_count=1)


@pytest.mark.parametrize("section", ["camera", "defaults"])
def test_settings_with_a_free_yaw_gimbal_do_not_drift(serve, open_simulator, read_until_ready, section):
    """Earlier releases wrote such a gimbal. In CameraDefaults it leaves no camera without one."""
    settings = make_settings()
    settings["Vehicles"]["uav_0"]["Cameras"]["skysweep_depth"]["Gimbal"] = FREE_YAW
    settings["CameraDefaults"] = {"CaptureSettings": [{"ImageType": 1, "Width": 48, "Height": 12}]}
    settings["CameraDefaults"] |= {"Gimbal": FREE_YAW} if section == "defaults" else {}
    dialect = "cosys" if section == "camera" else "colosseum"
    simulator = open_simulator(address=serve(settings, "--dialect", dialect).address)
    # A steered gimbal is accepted within 2 degrees, which moves some edges by a pixel.
    assert_matches_embedded(simulator, read_until_ready, min_match=0.995 if section == "camera" else 0.9)


def test_camera_that_points_elsewhere_fails_loudly(open_simulator, client, read_until_ready):
    fixed = Sensors({"depth": replace(get_sensor_request(FOREST).cameras["depth"], stabilised=False)}, turns=True)
    turned = "skysweep_depth", make_pose((0, 0, 0), (0, 0, math.radians(20))), "uav_0"
    (simulator := open_simulator(sensors=fixed)).reset(0, draw_layout(FOREST, 0))
    read_until_ready(simulator)
    client.call("simSetCameraPose", *turned)
    simulator.command(np.zeros((1, 1, 3)), ONE)
    with pytest.raises(SkysweepError, match=r"^a camera of uav_0 .* points 20 degrees from its expected attitude"):
        read_until_ready(simulator)


def test_onboard_reader_fails_if_a_levelled_camera_ignores_its_pose(client, monkeypatch):
    client.call("reset")
    client.call("simPause", True)
    reader = SensorReader(client, ["uav_0"], get_sensor_request(FOREST))
    client.call("simSetCameraPose", "skysweep_depth", make_pose((0, 0, 0), (0, 0, 1)), "uav_0")
    monkeypatch.setattr(reader.cameras.mounts, "update_camera_poses", lambda orientations: None)
    with pytest.raises(SkysweepError, match="57 degrees from its expected attitude"):
        for _ in range(10):
            reader.capture_images()
    client.call("simPause", False)


def test_run_on_another_machine_is_rejected_until_its_heartbeat_stops(open_simulator, client, tmp_path, monkeypatch):
    first = open_simulator()
    (marker,) = client.call("simListSceneObjects", "skysweeplock_.*")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # another machine does not see the lock file
    with pytest.raises(SkysweepError, match="in use by another run on another machine"):
        open_simulator()
    first.close()
    assert not client.call("simListSceneObjects", "skysweeplock_.*")
    client.call("simSpawnObject", marker, "Sphere", make_pose((0, 0, -5000)), make_vector((1, 1, 1)), False, False)
    monkeypatch.setattr(address_lock, "EXPIRY_S", 0.3)
    open_simulator()
    assert marker not in client.call("simListSceneObjects", "skysweeplock_.*")


def test_vehicle_without_collisions_is_rejected(serve):
    settings = make_settings()
    settings["Vehicles"]["uav_0"]["EnableCollisions"] = False
    *_, result = check_server(serve(settings).address, FOREST, AirSimConfig())
    assert result.verdict == "failed" and "EnableCollisions: expected true" in result.text


@pytest.mark.parametrize(("kind", "scale"), [("attitude", 0.5), ("body_rate", 0.3), ("motor", 0.01)])
def test_low_level_actions_match_embedded_and_pass_the_check(server, open_simulator, read_until_ready, kind, scale):
    scenario = FOREST.changed({"step_s": 0.06, "scatter": []}).changed({"action": {"kind": kind}})
    simulator, embedded = open_simulator(scenario), EmbeddedSimulator(scenario, 1, get_sensor_request(scenario))
    layout = replace(draw_layout(scenario, 0), velocities=np.array([[2.0, 1, 0]]), tilts=np.array([[0.1, -0.1]]))
    modes, rng = np.array([ControlMode[kind.upper()]]), np.random.default_rng(0)
    for target in (simulator, embedded):
        target.reset(0, layout)
    first_motion = read_until_ready(simulator).motion.copy()
    for _ in range(10):
        setpoint = rng.uniform(-scale, scale, (1, 1, 4)) + (0.6 if kind == "motor" else 0)
        setpoint[..., 3] = setpoint[..., 3] if kind == "motor" else rng.uniform(0.5, 0.8)
        for target in (simulator, embedded):
            target.control(modes, setpoint, ONE)
        reading, expected = read_until_ready(simulator), embedded.read()
        assert reading.position == pytest.approx(expected.position, abs=0.03) and not reading.lapsed.any()
        assert reading.motion[..., :SPECIFIC_FORCE] == pytest.approx(expected.motion[..., :SPECIFIC_FORCE], abs=0.15)
    assert np.abs(reading.motion - first_motion)[..., :SPECIFIC_FORCE].max() > 0.3
    simulator.close()
    results = {result.topic: result.verdict for result in check_server(server.address, scenario, AirSimConfig(), 4)}
    assert results["commands"] == "ok"


def test_steady_wind_matches_embedded(server, closing):
    scenario = FOREST.changed({"wind": {"speed_mps": 12}, "scatter": []})
    factories = attach(AirSimConfig(addresses=[server.address])), EmbeddedSimulator
    displacements = []
    for task in (closing(Task(TaskConfig(scenario), 1, simulators=factory)) for factory in factories):
        task.begin(0, 0)
        task.step()
        start = task.position.copy()
        for _ in range(12):
            task.step(np.zeros((1, 1, 4)))
        displacements.append(task.position - start)
    assert np.linalg.norm(displacements[0]) > 1 and displacements[0] == pytest.approx(displacements[1], abs=0.05)
