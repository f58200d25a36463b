"""The calls that ordinary AirSim scripts make, beyond those of the adapter."""

import itertools
import math
import subprocess

import numpy as np
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.simulators.airsim.client.api import AirSimClient, make_heading_mode, make_yaw_rate_mode
from skysweep.envs.simulators.airsim.client.rpc import RpcError
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.protocol.messages import (
    DEPTH_PERSPECTIVE,
    DEPTH_PLANAR,
    DEPTH_VIS,
    INFRARED,
    SEGMENTATION,
)
from skysweep.envs.simulators.airsim.protocol.poses import (
    FLIP,
    make_pose,
    make_vector,
    to_array,
    to_euler_angles,
    to_rotation_matrix,
)
from skysweep.envs.simulators.airsim.server.image_types import PALETTE

pytestmark = pytest.mark.slow
SPEED = 1000
DOWN = {"SensorType": 5, "Enabled": True, "Pitch": -90, "MaxDistance": 35}
GIMBAL = {"Gimbal": {"Stabilization": 1, "Pitch": 0, "Roll": 0}}
VEHICLE = {"VehicleType": "SimpleFlight", "Sensors": {"down": DOWN}, "Cameras": {"steady": GIMBAL}}
SETTINGS = {"SimMode": "Multirotor", "ClockSpeed": SPEED, "Vehicles": {"a": VEHICLE}}


@pytest.fixture(scope="module")
def server(serve):
    return serve(SETTINGS)


@pytest.fixture
def client(server):
    """Paused, in a settled hover 30 m up."""
    with AirSimClient(server.address) as client:
        client.call("simPause", True)
        client.call("reset")
        client.take_control(["a"])
        for _ in range(2):
            client.teleport({"a": np.array([0, 0, -30.0])})
            client.move({"a": np.zeros(3)}, 100)
            run(client, 6)
        yield client
        client.call_each("simDestroyObject", [(name,) for name in client.call("simListSceneObjects", "Wall.*")])


def run(client, seconds):
    client.call("simContinueForTime", seconds / SPEED)
    return client.call("simGetGroundTruthKinematics", "a")


def get_attitude(body):
    return to_euler_angles(to_rotation_matrix(body["orientation"]))


def spawn_wall(client, ned, size, yaw=0):
    client.call("simSpawnObject", "Wall", "Cube", make_pose(ned, (0, 0, yaw)), make_vector(size), False, False)


def capture_image(client, kind, as_float=False, camera="front_center"):
    request = {"camera_name": camera, "image_type": kind, "pixels_as_float": as_float, "compress": False}
    (reply,) = client.call("simGetImages", [request], "a")
    return np.reshape(reply["image_data_float"], (144, 256)) if as_float else client.decode_pixels(reply)


def test_turning_flight_follows_airsims_recording(client, shared):
    trace = np.genfromtxt(shared / "airsim" / "flight" / "body_yawrate_0.5s_seed1.csv", delimiter=",", names=True)
    errors, last = [], None
    for row, after in itertools.pairwise(trace):
        forward, right, down, rate = setpoint = [row[f"cmd_{name}"] for name in ("vx", "vy", "vz", "yaw_rate")]
        if setpoint != last:
            level = complex(forward, right) * np.exp(1j * row["yaw"])
            client.move({"a": np.array([level.real, level.imag, -down])}, 100, {"a": make_yaw_rate_mode(rate)})
        body, last = run(client, after["t"] - row["t"]), setpoint
        errors.append([*to_array(body["linear_velocity"]), body["angular_velocity"]["z_val"]])
    errors = np.square(np.array(errors).T - [trace[name][1:] for name in ("vx", "vy", "vz", "r")]).mean(axis=1)
    level, vertical, yaw_rate = math.sqrt(errors[:2].sum()), math.sqrt(errors[2]), math.degrees(math.sqrt(errors[3]))
    print(f"RMSE {level:.3f} and {vertical:.3f} m/s, {yaw_rate:.1f} degrees a second")
    assert level <= 0.1 and vertical <= 0.2 and yaw_rate <= 6


def test_windows_shorter_than_a_tick_add_up(client):
    before = client.call("getMultirotorState", "a")["timestamp"]
    for _ in range(30):
        run(client, 0.002)
    assert client.call("getMultirotorState", "a")["timestamp"] - before == pytest.approx(60e6, abs=3e6)


@pytest.mark.parametrize(("speed", "floor"), [(0, 0), (3, 0), (1, 10)])
def test_land_completes_on_touchdown_at_any_height(client, speed, floor):
    if floor:
        spawn_wall(client, (0, 0, -floor / 2), (50, 50, floor))
    client.teleport({"a": np.array([0, 0, -floor - 3.0])})
    client.move({"a": np.array([speed, 0, 0])}, 2)
    run(client, 2)
    landing = client.start("land", 60.0, "a")
    assert -run(client, 11)["position"]["z_val"] == pytest.approx(floor, abs=0.4)
    assert landing.done and landing.result() is True and client.call("getMultirotorState", "a")["landed_state"] == 0


@pytest.mark.parametrize(
    ("method", "setpoint", "attitude", "climb"),
    [
        ("moveByRollPitchYawZ", (0.1, -0.2, 1, -33), (0.1, -0.2, 1), 3),
        ("moveByRollPitchYawrateZ", (0, 0, 0.5, -30), (0, 0, 1.87), 0),
        ("moveByAngleRatesZ", (0.05, 0, 0, -28), (0.2, 0, 0), -2),
        ("moveByRollPitchYawThrottle", (0, 0, -1, 0.6), (0, 0, -1), None),
        ("moveByRollPitchYawrateThrottle", (0, 0, 0, 0.5953), (0, 0, 0), 0),
        ("moveByAngleRatesThrottle", (0, 0, 0, 0.65), (0, 0, 0), 5.4),
    ],
)
def test_attitude_and_rate_moves_are_flown(client, method, setpoint, attitude, climb):
    move = client.start(method, *map(float, setpoint), 4.0, "a")
    body = run(client, 4.01)
    assert get_attitude(body) == pytest.approx(attitude, abs=0.06) and move.result() is True
    assert climb is None or -body["position"]["z_val"] - 30 == pytest.approx(climb, abs=0.8)
    assert (body["linear_velocity"]["y_val"] > 1) == (setpoint[0] > 0)


def test_magnetometer_turns_with_the_body(client):
    def read_field():
        return to_array(client.call("getMagnetometerData", "", "a")["magnetic_field_body"])

    north, east, down = read_field()
    assert 0.45 < math.hypot(north, east, down) < 0.6 and 60 < math.degrees(math.atan2(down, north)) < 75  # in Seattle
    client.move({"a": np.zeros(3)}, 100, {"a": make_heading_mode(math.pi / 2)})
    run(client, 8)
    assert read_field() == pytest.approx([east, -north, down], abs=0.005)


def test_gimbal_with_free_yaw_drifts_and_keeps_the_error_after_reset(serve):
    def get_yaw_error():
        roll, pitch, yaw = get_attitude(client.call("simGetCameraInfo", "steady", "a")["pose"])
        assert (roll, pitch) == pytest.approx((0, 0), abs=1e-3)
        return math.remainder(yaw - get_attitude(client.call("simGetVehiclePose", "a"))[2], math.tau)

    with AirSimClient(serve(SETTINGS).address) as client:
        client.call("simPause", True)
        client.take_control(["a"])
        client.teleport({"a": np.array([0, 0, -30.0])})
        for angle in np.arange(40) * math.pi / 4:  # flying in circles couples roll and pitch
            client.move({"a": 4 * np.array([math.cos(angle), math.sin(angle), 0])}, 100)
            run(client, 0.5)
        client.move({"a": np.zeros(3)}, 100)
        run(client, 5)
        assert abs(error := get_yaw_error()) > math.radians(30)
        client.call("reset")
        run(client, 0.1)
        assert get_yaw_error() == pytest.approx(error, abs=0.02)


def test_distance_sensor_and_line_of_sight_meet_solids(client):
    def read():
        sees_home = client.call(
            "simTestLineOfSightToPoint", client.call("getHomeGeoPoint", "a") | {"altitude": 123}, "a"
        )
        return round(client.call("getDistanceSensorData", "", "a")["distance"], 1), sees_home

    assert read() == (30, True)
    spawn_wall(client, (0, 0, -10), (4, 4, 4))
    assert read() == (18, False)
    client.teleport({"a": np.array([9, 0, -90.0])})
    assert read()[0] == 35


def test_depth_images_and_segmentation(client):
    spawn_wall(client, (20.5, 0, -30), (1, 30, 4))
    planar, along_rays = capture_image(client, DEPTH_PLANAR, True), capture_image(client, DEPTH_PERSPECTIVE, True)
    assert planar[72, [128, 200]] == pytest.approx(19.54, abs=0.02) and planar[0, 0] > 1e4
    assert along_rays[72, 200] == pytest.approx(19.54 * math.hypot(1, 72.5 / 128), abs=0.03)
    assert capture_image(client, DEPTH_VIS)[[72, 0], 128].tolist() == [[50] * 3, [255] * 3]
    assert client.call("simSetSegmentationObjectID", "w[\\w]*", 42, True)
    assert client.call("simSetSegmentationObjectID", "Ground", 20, False)
    assert [client.call("simGetSegmentationObjectID", name) for name in ("Wall", "Tree")] == [42, -1]
    assert capture_image(client, INFRARED)[[0, 72, 143], 128, 0].tolist() == [0, 42, 20]
    assert capture_image(client, SEGMENTATION)[[0, 72, 143], 128].tolist() == PALETTE[[0, 42, 20]].tolist()
    assert len(np.unique(PALETTE, axis=0)) == 256


def test_vehicle_can_be_added_and_flown_to_a_gps_point(serve):
    with AirSimClient(serve(SETTINGS | {"ClockSpeed": 200}).address) as client:
        assert client.call("simAddVehicle", "b", "simpleflight", make_pose((5, 5, 0)), "")
        client.take_control(["b"])
        home = client.call("getHomeGeoPoint", "b")
        goal = home["latitude"] + 2e-4, home["longitude"], home["altitude"] + 6
        assert client.call("moveToGPS", *goal, 3.0, 60.0, 0, make_heading_mode(0), -1.0, 1.0, "b")
        assert FLIP * to_array(client.call("simGetObjectPose", "b")["position"]) == pytest.approx((27.3, 5, 6), abs=1)


def test_rejected_and_cosmetic_calls_are_logged_once(serve):
    server = serve(SETTINGS, stderr=subprocess.PIPE)
    with AirSimClient(server.address) as client:
        for _ in range(2):
            client.call("simEnableWeather", True)
            client.call("simPlotPoints", [make_vector((0, 0, 0))], [1, 0, 0, 1], 10.0, -1.0, False)
            for method, arguments in (("getRotorStates", [""]), ("hover", ["nobody"])):
                with pytest.raises(RpcError):
                    client.connection.send(method, [arguments])[0].result()
    server.process.terminate()
    lines = server.process.stderr.read().decode().splitlines()
    assert [line.split()[0].strip("'") for line in lines] == [
        "simEnableWeather",
        "simPlotPoints",
        "getRotorStates",
        "hover",
    ]
    assert "does nothing" in lines[0] and "does not support" in lines[2] and "nobody" in lines[3]


def test_external_physics_is_served_but_rejected_for_training(serve):
    settings = SETTINGS | {"PhysicsEngineName": "ExternalPhysicsEngine"}
    with pytest.raises(SkysweepError, match=r"PhysicsEngineName: .* remove the key"):
        AirSimConfig().changed({"settings": settings})
    with AirSimClient(serve(settings).address) as client:
        client.call("simSetVehiclePose", make_pose((0, 0, -10)), True, "")
        assert run(client, 5)["position"]["z_val"] == -10
