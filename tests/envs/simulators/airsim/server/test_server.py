"""`sim serve` reproduces AirSim's semantics, including its pitfalls."""

import socket

import numpy as np
import psutil
import pytest

from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.client.rpc import RpcError
from skysweep.envs.simulators.airsim.protocol.messages import ARGUMENTS
from skysweep.envs.simulators.airsim.protocol.poses import make_pose, make_vector, to_array

pytestmark = pytest.mark.slow
SPEED = 100
SETTINGS = {
    "SimMode": "Multirotor",
    "ClockSpeed": SPEED + 0.9,
    "Vehicles": {"b": {"VehicleType": "simpleFLIGHT", "X": 5, "Y": 7}, "a": {"VehicleType": "SimpleFlight"}},
}
AIRBORNE, NORTH = np.array([0, 0, -30.0]), np.array([3.0, 0, 0])


@pytest.fixture(scope="module")
def server(serve):
    return serve(SETTINGS)


@pytest.fixture
def client(server):
    """Paused, with `a` armed and 30 m up."""
    with AirSimClient(server.address) as client:
        client.call("simPause", True)
        client.call("reset")
        client.take_control(["a"])
        client.teleport({"a": AIRBORNE})
        yield client
        client.call_each("simDestroyObject", [(name,) for name in client.call("simListSceneObjects", "Wall.*")])


def run(client, seconds):
    client.call("simContinueForTime", seconds / SPEED)
    return to_array(client.call("simGetGroundTruthKinematics", "a")["position"])


def spawn_wall(client):
    return client.call(
        "simSpawnObject", "Wall", "Cube", make_pose((5, 0, -30)), make_vector((0.1, 30, 30)), False, False
    )


def test_continue_counts_wall_time_at_a_whole_clock_speed(client):
    before = client.call("getMultirotorState", "")["timestamp"]
    client.call("simContinueForTime", 0.03)
    assert client.call("getMultirotorState", "")["timestamp"] - before == 3 * 10**9
    assert client.call("simIsPaused")


def test_move_is_answered_only_when_its_simulated_time_has_passed(client):
    (move,) = client.move({"a": NORTH}, 1)
    run(client, 0.9)
    assert not move.done
    run(client, 0.2)
    assert move.result() is True


def test_reset_ends_a_move_and_takes_control_away(client):
    (move,) = client.move({"a": NORTH}, 10)
    client.call("reset")
    assert move.result() is False
    (move,) = client.move({"a": np.array([0, 0, 2.0])}, 1)
    assert run(client, 2).tolist() == [0, 0, 0]
    assert move.result() is True


def test_teleported_vehicle_falls_without_a_command_and_sags_with_one(client):
    assert run(client, 1)[2] + 30 == pytest.approx(4, abs=0.3)
    client.teleport({"a": AIRBORNE})
    client.move({"a": np.zeros(3)}, 10)
    assert run(client, 3)[2] + 30 == pytest.approx(0.11, abs=0.05)


def test_vehicle_that_holds_its_position_flies_back_from_a_teleport(client):
    client.move({"a": np.zeros(3)}, 2)
    held = run(client, 3)
    client.teleport({"a": held + 5})
    assert run(client, 20) == pytest.approx(held, abs=0.2)


def test_visible_body_follows_a_teleport_only_when_the_world_runs(client):
    assert client.call("simGetVehiclePose", "a")["position"]["z_val"] == 0
    run(client, 0.01)
    assert client.call("simGetVehiclePose", "a")["position"]["z_val"] == pytest.approx(-30, abs=0.01)


def test_positions_are_relative_to_each_spawn_and_vehicles_are_sorted(client):
    assert client.call("listVehicles") == ["a", "b"]
    assert to_array(client.call("simGetVehiclePose", "b")["position"]).tolist() == [0, 0, 0]
    assert to_array(client.call("simGetObjectPose", "b")["position"]).tolist() == [5, 7, 0]


def test_flight_follows_airsims_recorded_step(client, shared):
    trace = np.loadtxt(shared / "airsim" / "flight" / "step_x_3.csv", delimiter=",", skiprows=1)
    moving = trace[trace[:, 1] == 3]
    client.move({"a": np.zeros(3)}, 10)
    start = run(client, 5)
    client.move({"a": NORTH}, 100)
    assert run(client, moving[-1, 0] - moving[0, 0]) - start == pytest.approx(moving[-1, 4:7] - moving[0, 4:7], abs=0.4)


def test_thin_wall_stops_a_vehicle_and_shows_only_in_the_collision_call(client):
    assert [spawn_wall(client) for _ in range(3)] == ["Wall", "Wall1", "Wall2"]
    client.move({"a": NORTH}, 10)
    assert run(client, 5)[0] < 5
    assert not client.call("getMultirotorState", "a")["collision"]["has_collided"]
    first, second = (client.call("simGetCollisionInfo", "a") for _ in range(2))
    assert (first["has_collided"], first["object_name"]) == (True, "Wall")
    assert second == first | {"has_collided": False}


def test_detection_radius_is_in_centimetres(client):
    client.call("simSpawnObject", "Wall", "Cube", make_pose((5, 0, -30)), make_vector((1, 1, 1)), False, False)
    run(client, 0.01)
    client.call("simAddDetectionFilterMeshName", "0", 0, "W*", "a")
    for radius_cm, expected in ((100, 0), (1000, 1)):
        client.call("simSetDetectionFilterRadius", "0", 0, radius_cm, "a")
        assert len(client.call("simGetDetections", "front_center", 0, "a")) == expected
    assert client.call("simGetDetections", "0", 0, "b") == []


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("simLoadLevel", ["City"], "could not find function 'simLoadLevel'"),
        ("simGetImage", ["0", 6, "", False], "but not type 6"),
        ("simGetImage", ["0", 0, "", True], "supports only False"),
        ("simGetDetections", ["nose", 0, "", False], "no camera 'nose'"),
        ("simSpawnObject", ["x", "Tree", {}, {}, False, False], "no asset 'Tree'"),
        ("moveByVelocity", [float("nan"), 0, 0, 1, 0, {}, ""], "not finite"),
        ("getLidarData", ["top", ""], "No lidar with name top"),
    ],
)
def test_unsupported_call_returns_error_and_keeps_connection(client, method, arguments, message):
    with pytest.raises(RpcError, match=message):
        client.connection.send(method, [arguments])[0].result()
    assert client.call("ping")


def test_every_call_in_the_table_is_served(client):
    for method in ARGUMENTS.keys() - {"simSetExtForce"}:  # only Cosys-AirSim has that one
        with pytest.raises(RpcError, match="invalid number of arguments"):
            client.connection.send(method, [[0] * 20])[0].result()


def test_invalid_data_closes_only_its_connection(client, server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as http_client:
        http_client.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert http_client.recv(100) == b""
    assert client.call("ping")


def test_default_host_is_loopback_and_idle_server_uses_no_cpu(client, server):
    process = psutil.Process(server.process.pid)
    assert {item.laddr.ip for item in process.net_connections("tcp")} == {"127.0.0.1"}
    client.move({"a": NORTH}, 1000)
    before = sum(process.cpu_times()[:2])
    client.call("simContinueForTime", 1.0)
    assert sum(process.cpu_times()[:2]) - before < 0.3
