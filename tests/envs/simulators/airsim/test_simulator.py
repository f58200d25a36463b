"""The AirSim backend's readings match the embedded simulator's."""

from dataclasses import replace

import numpy as np
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import solid
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.simulator import Status
from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.protocol.poses import make_pose, make_vector, to_array
from skysweep.envs.simulators.airsim.simulator import attach
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator

from ..factories import make_sensors

pytestmark = pytest.mark.slow
ALL_SENSORS = make_sensors(colour_px=128, lidar_beams=90)
ALL, NORTH = np.ones((1, 3), bool), np.tile([4.0, 0, 0], (1, 3, 1))


@pytest.fixture(scope="module")
def server(serve, three_gaps_settings):
    return serve(three_gaps_settings)


@pytest.fixture(scope="module")
def close_range_scenario(three_gaps):
    starts = [[70, -12, 6], [70, 0, 6], [70, 12, 6]]
    return three_gaps.changed(
        {"uavs.starts": starts, "no_fly_zones": [], "target.spread": [2, 2, 1], "vehicle.physics_step_s": 0.0125}
    )


@pytest.fixture
def open_simulator(closing):
    def start(server, scenario, sensors=ALL_SENSORS, **config):
        config = AirSimConfig(addresses=[server.address], camera_ahead_m=0, **config)
        return closing(attach(config)(scenario, 1, sensors))

    return start


def iter_reading_pairs(remote, scenario, sensors, read_until_ready, seed=0, steps=6):
    """Pairs of readings, AirSim's first, under the same commands."""
    embedded, rng = EmbeddedSimulator(scenario, 1, sensors), np.random.default_rng(seed)
    for simulator in (remote, embedded):
        simulator.reset(0, draw_layout(scenario, seed))
    for _ in range(steps):
        reading = read_until_ready(remote)
        assert reading.status.tolist() == [Status.READY]
        yield reading, embedded.read()
        velocity = NORTH + rng.uniform(-1, 1, (1, 3, 3)) * (1, 2, 1)
        for simulator in (remote, embedded):
            simulator.command(velocity, ALL)
    read_until_ready(remote)


def assert_readings_match(reading, expected, intensity_tolerance=1.5):
    assert reading.path == pytest.approx(expected.path, abs=0.25)
    assert reading.contact.tolist() == expected.contact.tolist()
    assert reading.true_boxes == pytest.approx(expected.true_boxes, abs=0.01)
    for name in ("grey", "colour"):
        assert np.abs(reading[name].astype(int) - expected[name]).mean() < intensity_tolerance


@pytest.mark.parametrize("dialect", ["airsim", "colosseum", "cosys"])
def test_each_dialect_on_a_rough_server_agrees_with_the_embedded_simulator(
    serve, open_simulator, three_gaps_settings, close_range_scenario, read_until_ready, dialect
):
    server = serve(three_gaps_settings, "--dialect", dialect, "--rough")
    with AirSimClient(server.address) as client:
        assert client.dialect.name == dialect
    remote = open_simulator(server, close_range_scenario)
    renderer = EmbeddedSimulator(close_range_scenario, 1, ALL_SENSORS)
    for seed in (0, 1):
        for reading, expected in iter_reading_pairs(remote, close_range_scenario, ALL_SENSORS, read_until_ready, seed):
            # The gimbal faces exactly north, whereas the embedded camera follows the heading's small errors.
            renderer.reset(0, replace(draw_layout(close_range_scenario, seed), starts=reading.position[0]))
            assert_readings_match(reading, replace(renderer.read(), path=expected.path, contact=expected.contact))
            both = np.isfinite(reading["lidar"]) & np.isfinite(expected["lidar"])
            assert (np.isfinite(reading["lidar"]) == np.isfinite(expected["lidar"])).mean() > 0.94
            assert np.median(np.abs(reading["lidar"][both] - expected["lidar"][both])) < 0.3
    assert expected.true_boxes.any(axis=-1).all()
    assert reading.metrics["empty_frames"] > 0 and reading.metrics["restarts"] == reading.metrics["lapsed_moves"] == 0


def test_user_vehicles_and_built_in_cameras_match_embedded(
    serve, open_simulator, close_range_scenario, read_until_ready
):
    """Four vehicles at odd spawn points, with the built-in 256x144 camera and no gimbal."""
    spawns = {f"Drone{n}": {"VehicleType": "SimpleFlight", "X": 3 * n, "Y": -n, "Z": -2, "Yaw": 90} for n in range(4)}
    server = serve({"SimMode": "Multirotor", "ClockSpeed": 100, "Vehicles": spawns})
    sensors = make_sensors(colour_px=128)
    for reading, expected in iter_reading_pairs(
        open_simulator(server, close_range_scenario, sensors), close_range_scenario, sensors, read_until_ready
    ):
        assert_readings_match(reading, expected, intensity_tolerance=4)


def test_launched_server_gets_body_fixed_camera_and_ground_texture(closing, close_range_scenario, read_until_ready):
    scenario = close_range_scenario.changed(
        {"uavs.camera": {"fov_deg": 70, "stabilised": False}, "ground.texture_seed": 7}
    )
    sensors = make_sensors(scenario.uavs.camera, colour_px=96)
    remote = closing(attach(AirSimConfig(command="serve", camera_ahead_m=0))(scenario, 1, sensors))
    for reading, expected in iter_reading_pairs(remote, scenario, sensors, read_until_ready):
        assert_readings_match(reading, expected, intensity_tolerance=3)


def test_step_advances_clock_by_step_s_then_pauses(
    serve, open_simulator, three_gaps_settings, three_gaps, read_until_ready
):
    server = serve(three_gaps_settings, "--rough")
    remote = open_simulator(server, three_gaps, make_sensors())
    remote.reset(0, draw_layout(three_gaps, 0))
    stamps = []
    with AirSimClient(server.address) as client:
        for _ in range(21):
            reading = read_until_ready(remote)
            stamps.append(client.call("getMultirotorState", "")["timestamp"])
            assert client.call("simIsPaused")
            remote.command(NORTH, ALL)
    assert np.diff(stamps) / 1e9 == pytest.approx(0.5, abs=0.013)
    assert (stamps[-1] - stamps[0]) / 1e9 == pytest.approx(10, abs=0.015)
    assert not reading.contact.any()


def test_placed_wall_is_scanned_hit_and_gone_next_episode(server, open_simulator, three_gaps, read_until_ready):
    remote, layout = open_simulator(server, three_gaps), draw_layout(three_gaps, 3)
    remote.reset(0, layout)
    assert np.isinf(read_until_ready(remote)["lidar"][0, 1, 0])
    remote.place(0, solid("box", layout.starts[1] + (5, 0, 0), (0.2, 3, 8), "#ff0000")[None])
    touched = []
    with AirSimClient(server.address) as observer:
        for step in range(6):
            remote.command(NORTH, ALL)
            reading = read_until_ready(remote)
            touched.append(reading.contact[0].tolist())
            if step == 0:
                ahead = layout.starts[1, 0] + 4.9 - reading.position[0, 1, 0]
                assert reading["lidar"][0, 1, 0] == pytest.approx(ahead, abs=0.05)
                assert reading.colour[0, 1, 64, 64, 0] > 100 > reading.colour[0, 1, 64, 64, 2]
        assert touched[0] == [False] * 3 and np.any(touched, axis=0).tolist() == [False, True, False]
        objects = observer.call("simListSceneObjects", ".*")
        remote.reset(0, layout)
        reading = read_until_ready(remote)
        assert np.isinf(reading["lidar"][0, 1, 0]) and not reading.contact.any()
        assert observer.call("simListSceneObjects", ".*") == objects


def test_inactive_uav_is_invisible_and_has_no_collisions(server, open_simulator, three_gaps, read_until_ready):
    in_line = three_gaps.changed({"uavs.starts": [[0, 0, 6], [2.5, 0, 6], [0, 20, 6]], "uavs.spread": [0, 0, 0]})
    remote = open_simulator(server, in_line, make_sensors())
    remote.reset(0, draw_layout(in_line, 0))
    assert read_until_ready(remote)["grey"][0, 0, 42, 40:44].max() < 45
    for _ in range(4):
        remote.command(NORTH, np.array([[True, False, True]]))
        reading = read_until_ready(remote)
        assert reading["grey"][0, 0, 42, 42] > 60 and not reading.contact[0, 0]
    assert reading.position[0, 0, 0] > 3


def test_level_target_is_moved_and_restored(server, open_simulator, close_range_scenario, read_until_ready):
    with AirSimClient(server.address) as client:
        client.call("simPause", False)
        client.call("simSpawnObject", "Ball", "Sphere", make_pose((1, 2, -3)), make_vector((2, 2, 2)), False, False)
        client.call(
            "simSpawnObject", "skysweep_stale", "Cube", make_pose((1, 2, -9)), make_vector((2, 2, 2)), False, False
        )
        remote = open_simulator(server, close_range_scenario, target_object="Ball", origin=(100, 0, -1))
        remote.reset(0, layout := draw_layout(close_range_scenario, 0))
        reading = read_until_ready(remote)
        assert reading.true_boxes.any(axis=-1).all() and reading.position[0] == pytest.approx(layout.starts, abs=0.05)
        moved = to_array(client.call("simGetObjectPose", "Ball")["position"])
        assert moved == pytest.approx(layout.target * (1, 1, -1) + (100, 0, -1))
        remote.close()
        assert client.call("simListSceneObjects", "Ball|skysweep.*") == ["Ball"]
        assert to_array(client.call("simGetObjectPose", "Ball")["position"]).tolist() == [1, 2, -3]
        assert not client.call("simIsPaused") and client.call("simDestroyObject", "Ball")


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({}, {"target_object": "Nope"}, "has no 'Nope'"),
        ({}, {"assets": {"box": "Crate"}}, "no asset 'Crate' for the target"),
        ({"uavs.starts": [[0, 10 * n, 6] for n in range(4)]}, {}, "has 3 of the scenario's 4 UAVs"),
    ],
)
def test_configuration_error_is_raised_without_restart(
    server, open_simulator, three_gaps, read_until_ready, changes, config, message
):
    remote = open_simulator(server, scenario := three_gaps.changed(changes), **config)
    remote.reset(0, draw_layout(scenario, 0))
    with pytest.raises(SkysweepError, match=message):
        read_until_ready(remote)


def test_address_is_locked_by_one_run(server, open_simulator, three_gaps):
    first = open_simulator(server, three_gaps)
    with pytest.raises(SkysweepError, match="in use by another run"):
        attach(AirSimConfig(addresses=[f"localhost:{server.port}"]))(three_gaps, 1, make_sensors())
    first.close()
    open_simulator(server, three_gaps)


def test_another_clients_reset_loses_the_episode(server, open_simulator, three_gaps, read_until_ready):
    remote = open_simulator(server, three_gaps, make_sensors())
    remote.reset(0, draw_layout(three_gaps, 0))
    read_until_ready(remote)
    with AirSimClient(server.address) as other_client:
        other_client.call("reset")
    remote.command(NORTH, ALL)
    assert read_until_ready(remote).status.tolist() == [Status.LOST]
