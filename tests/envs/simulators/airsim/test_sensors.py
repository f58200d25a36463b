"""Any sensors, turning, moving solids and large teams on the AirSim path."""

import math
from dataclasses import replace

import numpy as np
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import COLOUR, GONE, HALF, solid
from skysweep.envs.layouts.layout import Layout
from skysweep.envs.simulator import ATTITUDE, BODY_RATES, SPECIFIC_FORCE, Imager, Rays, Sensors, Status
from skysweep.envs.simulators.airsim.client import camera_reader
from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.instances.command_dropout import CommandDropoutDetector
from skysweep.envs.simulators.airsim.protocol.poses import make_vector, to_array
from skysweep.envs.simulators.airsim.settings_generator import SensorRequirements, write_settings
from skysweep.envs.simulators.airsim.simulator import attach
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.simulators.pooled.step_snapshot import Snapshot, StepCommand

from ..factories import make_sensors

pytestmark = pytest.mark.slow
SENSORS = Sensors(
    {
        "depth": Imager("depth", 17, 11, 80, range_m=30),
        "down": Imager("colour", 40, 30, 100, -90),
        "below": Imager("boxes", 40, 30, 100, -90, targets=2),
        "tilting": Imager("grey", 24, 32, 60, -20, stabilised=False),
    },
    {"sides": Rays((0, 90, 270), 25), "floor": Rays((0,), 15, -90)},
    motion=True,
    turns=True,
    moves=True,
)
ONE, STILL = np.ones((1, 1), bool), np.zeros((1, 1, 3))
# The UAV faces east. One target lies 4 m ahead of it and the other 4 m to its right, and a wall's face is 9.5 m ahead.
SOLIDS = [
    solid("box", (0, 4, 0.5), (2, 2, 1), "#ff0000"),
    solid("box", (-4, 0, 0.5), (2, 2, 1), "#0000ff"),
    solid("box", (0, 10, 10), (6, 1, 6), "#808080"),
]
EAST = Layout(
    np.array([[0, 0, 10.0]]), np.array(SOLIDS), np.zeros(3), targets=2, moving=2, headings=np.array([math.pi / 2])
)


@pytest.fixture(scope="module")
def single_uav(three_gaps):
    return three_gaps.changed({"uavs.starts": [[0, 0, 10]], "no_fly_zones": [], "vehicle.physics_step_s": 0.0125})


@pytest.fixture(scope="module")
def server(serve, single_uav):
    return serve(
        write_settings(SensorRequirements.of(single_uav, SENSORS), AirSimConfig(clock_speed=100, camera_ahead_m=0), 0)
    )


@pytest.fixture(scope="module")
def plain_server(serve):
    return serve({"SimMode": "Multirotor", "ClockSpeed": 100})


@pytest.fixture
def start_episode(closing, single_uav, read_until_ready):
    def start(server, sensors=SENSORS, layout=EAST):
        remote = closing(attach(AirSimConfig(addresses=[server.address], camera_ahead_m=0))(single_uav, 1, sensors))
        remote.reset(0, layout)
        reading = read_until_ready(remote)
        assert reading.status.tolist() == [Status.READY]
        return remote, reading

    return start


def get_box_centres(reading):
    return reading["below"][0, 0].reshape(2, 2, 2).mean(axis=1)


def assert_cameras_face_east(reading):
    assert reading["depth"].shape == (1, 1, 11, 17) and reading["tilting"].shape == (1, 1, 32, 24)
    assert reading["depth"][0, 0, 5, [0, 8]] == pytest.approx([30, 9.5], abs=0.05)
    assert get_box_centres(reading) == pytest.approx(np.array([[0.5, 0.26], [0.68, 0.5]]), abs=0.02)
    assert reading["down"][0, 0, [7, 15], [20, 27]].argmax(axis=1).tolist() == [0, 2]


def test_sensors_face_the_initial_heading(server, start_episode, read_until_ready, caplog):
    remote, reading = start_episode(server)
    assert not caplog.text
    for _ in range(2):
        assert_cameras_face_east(reading)
        assert reading["sides"][0, 0] == pytest.approx([9.5, np.inf, np.inf], abs=0.05)
        assert reading["floor"][0, 0] == pytest.approx([10], abs=0.05)
        assert reading.motion[0, 0, ATTITUDE + 2] == pytest.approx(math.pi / 2, abs=0.01)
        assert reading.motion[0, 0, SPECIFIC_FORCE:] == pytest.approx([0, 0, -9.81], abs=0.2)
        remote.command(STILL, ONE)
        reading = read_until_ready(remote)


def test_built_in_cameras_are_used_and_restored(plain_server, start_episode):
    def read_camera_poses():
        with AirSimClient(plain_server.address) as client:
            client.call("reset")
            infos = [client.call("simGetCameraInfo", name, "") for name in "01234"]
        return [[info["fov"], *(x for part in info["pose"].values() for x in part.values())] for info in infos]

    before = read_camera_poses()
    remote, reading = start_episode(plain_server, replace(SENSORS, rays={}))
    assert_cameras_face_east(reading)
    remote.close()
    assert np.array(read_camera_poses()) == pytest.approx(np.array(before), abs=1e-3)


def test_north_pinned_gimbal_is_used_only_without_turning(serve, start_episode):
    """As `sim settings` wrote them before UAVs could turn, with a lidar of two rays for each beam."""
    level = {"Pitch": 0, "Roll": 0, "Yaw": 0}
    capture = {"ImageType": 0, "Width": 84, "Height": 84, "FOV_Degrees": 90}
    camera = {"X": 0, "Y": 0, "Z": 0, "CaptureSettings": [capture], "Gimbal": {"Stabilization": 1} | level} | level
    lidar = {"SensorType": 6, "Enabled": True, "Range": 40, "NumberOfChannels": 43, "PointsPerSecond": 32 * 430}
    lidar |= {"VerticalFOVUpper": 42, "VerticalFOVLower": -42, "DataFrame": "SensorLocalFrame"}
    vehicle = {
        "VehicleType": "SimpleFlight",
        "Cameras": {"skysweep_grey": camera},
        "Sensors": {"skysweep_lidar": lidar},
    }
    server = serve({"SimMode": "Multirotor", "ClockSpeed": 100, "Vehicles": {"uav_0": vehicle}})
    sensors, wall = make_sensors(lidar_beams=16), replace(EAST, solids=EAST.solids[2:], targets=1, moving=0)
    remote, reading = start_episode(server, sensors, replace(wall, headings=None))
    assert np.flatnonzero(np.isfinite(reading["lidar"])).tolist() == [4] and not reading.true_boxes.any()
    remote.close()
    reading = start_episode(server, replace(sensors, turns=True), wall)[1]
    assert np.flatnonzero(np.isfinite(reading["lidar"])).tolist() == [0]
    assert reading.true_boxes[0, 0] == pytest.approx([0.34, 0.34, 0.66, 0.66], abs=0.01)


def test_sensors_rotate_with_the_heading(server, start_episode, read_until_ready):
    remote, _ = start_episode(server)
    for rate in (90, 90, 0, 0, 0):
        remote.turn(np.full((1, 1), rate))
        remote.command(STILL, ONE)
        reading = read_until_ready(remote)
        assert rate == 0 or reading.motion[0, 0, BODY_RATES + 2] > 1
    assert math.cos(reading.motion[0, 0, ATTITUDE + 2]) < -0.995
    assert reading["sides"][0, 0] == pytest.approx([np.inf, np.inf, 9.5], abs=0.15)
    assert reading["depth"][0, 0, 5, 8] == 30
    assert get_box_centres(reading) == pytest.approx(np.array([[0.32, 0.5], [0.5, 0.26]]), abs=0.03)


def test_turning_flight_among_turned_solids_looks_as_on_the_embedded_simulator(
    server, start_episode, single_uav, read_until_ready
):
    walls = [
        solid("box", (14 * math.cos(a), 14 * math.sin(a), 9), (1, 7, 8), "#808080", a + 0.4, roll=a / 8, pitch=-a / 10)
        for a in range(6)
    ]
    remote, _ = start_episode(server, layout=(layout := replace(EAST, solids=np.array(SOLIDS[:2] + walls))))
    embedded, rng = EmbeddedSimulator(single_uav, 1, SENSORS), np.random.default_rng(0)
    embedded.reset(0, layout)
    for step in range(6):
        velocity, rate = rng.uniform(-2, 2, (1, 1, 3)), rng.uniform(0, 90, (1, 1))
        for simulator in (remote, embedded):
            simulator.turn(rate)
            simulator.move(np.array([[[step / 2, 4, 0.5, step / 5], [-4, 0, 0.5, 0]]]))
            simulator.command(velocity, ONE)
        reading, expected = read_until_ready(remote), embedded.read()
        assert reading.path == pytest.approx(expected.path, abs=0.1) and not reading.lapsed.any()
        assert reading.motion[..., :SPECIFIC_FORCE] == pytest.approx(expected.motion[..., :SPECIFIC_FORCE], abs=0.1)
        assert reading.motion[..., SPECIFIC_FORCE:] == pytest.approx(expected.motion[..., SPECIFIC_FORCE:], abs=0.7)
        assert (np.abs(reading["depth"] - expected["depth"]) < 0.2).mean() > 0.9
        assert reading["below"] == pytest.approx(expected["below"], abs=0.03)
        assert reading["floor"] == pytest.approx(expected["floor"], abs=0.2)
        for name in ("down", "tilting"):
            assert np.abs(reading[name].astype(int) - expected[name]).mean() < 3


def test_solids_can_be_moved_and_removed(server, start_episode, read_until_ready):
    remote, _ = start_episode(server)
    remote.move(np.array([[[0, 4, GONE, 0], [4, 0, 0.5, 0]]]))
    remote.command(STILL, ONE)
    assert get_box_centres(read_until_ready(remote)) == pytest.approx(np.array([[0, 0], [0.32, 0.5]]), abs=0.02)
    remote.reset(0, EAST)
    assert_cameras_face_east(read_until_ready(remote))


@pytest.mark.parametrize(("centre", "box"), [((0, 0, 8), [0, 0, 1, 1]), ((0, -2.5, 10.5), [0, 0.63, 1, 1])])
def test_target_too_close_for_airsims_detections_gets_its_box(server, start_episode, centre, box):
    """It fills the frame, or reaches behind the camera."""
    size = (9, 9, 1) if centre[2] == 8 else (9, 4, 6)
    layout = replace(EAST, solids=solid("box", centre, size, "#ff0000")[None], targets=1, moving=0)
    assert start_episode(server, layout=layout)[1]["below"][0, 0] == pytest.approx(box + [0] * 4, abs=0.03)


def test_uniform_view_is_not_reported_as_blank(server, start_episode):
    layout = replace(EAST, solids=solid("box", (0, 1.2, 10), (9, 1, 9), "#808080")[None], targets=0, moving=0)
    reading = start_episode(server, layout=layout)[1]
    assert reading["depth"] == pytest.approx(0.7, abs=0.02) and reading.position[0, 0, 2] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        (Sensors(rays={"sides": Rays((0,))}), "no sensor skysweep_sides .* `skysweep sim settings`"),
        (Sensors({"grey": Imager("grey", 8, 8, hides_targets=True)}), "use the embedded simulator"),
    ],
)
def test_missing_sensor_is_rejected(plain_server, start_episode, sensors, message):
    with pytest.raises(SkysweepError, match=message):
        start_episode(plain_server, sensors)


@pytest.mark.parametrize(
    ("kind", "value"), [("depth", 1.0), ("depth", None), ("depth", 0.0), ("grey", 0), ("grey", 90)]
)
def test_blank_frames_are_refused(plain_server, start_episode, monkeypatch, kind, value):
    def crop_blank_frame(pixels, *rest, cut=camera_reader._crop_image):
        return cut(pixels / pixels.max() if value is None else np.full_like(pixels, value), *rest)

    monkeypatch.setattr(camera_reader, "_crop_image", crop_blank_frame)
    with pytest.raises(SkysweepError, match=r"`eye` of SimpleFlight at .* is blank; "):
        start_episode(plain_server, Sensors({"eye": Imager(kind, 16, 12)}, turns=True))


def test_sparse_beams_ignore_points_between_them(server, start_episode):
    poles = [solid("cylinder", (north, 10, 10), (1, 1, 20), "#808080") for north in (-1.2, 1.2)]
    assert np.isinf(
        start_episode(server, layout=replace(EAST, solids=np.array(poles), targets=0, moving=0))[1]["sides"]
    ).all()


def test_meshes_are_measured_and_unreadable_texture_is_reported(server, start_episode, monkeypatch, caplog):
    """Emulate meshes of 2 x 1 x 4 m on a machine that cannot read the texture files."""
    start_each = AirSimClient.start_each

    def start_modified_calls(client, method, rows):
        rows = [list(row) for row in rows]
        for row in rows:
            if at := {"simSpawnObject": 3, "simSetObjectScale": 1}.get(method):
                row[at] = make_vector(to_array(row[at]) * (2, 1, 4))
            elif method == "simSetObjectMaterialFromTexture":
                row[1] += ".elsewhere"
        return start_each(client, method, rows)

    monkeypatch.setattr(AirSimClient, "start_each", start_modified_calls)
    start_episode(server)
    with AirSimClient(server.address) as client:
        names = sorted(client.call("simListSceneObjects", "skysweep_.*"))
        sizes = [to_array(client.call("simGetObjectScale", name)) for name in names]
    assert np.array(sizes) == pytest.approx(2 * EAST.solids[:, HALF:COLOUR], rel=0.01)
    assert "could not be coloured" in caplog.text


def test_obstacle_without_a_mesh_is_refused(server, closing, single_uav, read_until_ready):
    remote = closing(
        attach(AirSimConfig(addresses=[server.address], assets={"box": "Crate"}))(single_uav, 1, Sensors())
    )
    remote.reset(0, replace(EAST, targets=0, moving=0))
    with pytest.raises(SkysweepError, match=r"no asset 'Crate' for obstacles; set airsim.assets.box \(it has Cube\)"):
        read_until_ready(remote)


def test_command_dropouts_are_flagged_and_counted(closing, single_uav, read_until_ready):
    remote = closing(attach(AirSimConfig(command="serve --lapse-rate 0.3"))(single_uav, 1, Sensors(motion=True)))
    remote.reset(0, replace(EAST, solids=EAST.solids[:0], targets=0, moving=0))
    speeds, lapsed = [], []
    for _ in range(40):
        reading = read_until_ready(remote)
        speeds.append(reading.motion[0, 0, 0])
        lapsed.append(reading.lapsed[0, 0])
        remote.command(np.array([[[4.0, 0, 0]]]), ONE)
    has_slowed = np.diff(speeds[4:]) < -0.2
    assert has_slowed.any() and np.array(lapsed[5:])[has_slowed].all()
    assert 6 <= sum(lapsed) == reading.metrics["lapsed_moves"] <= 18


@pytest.mark.parametrize("name", ["random_seed1_yawhold", "random5_seed4_yawhold"])
def test_recorded_flights_have_few_false_dropouts(shared, single_uav, name):
    trace = np.loadtxt(shared / "airsim" / "flight" / f"{name}.csv", delimiter=",", skiprows=1)
    steps = trace[np.flatnonzero(np.diff(trace[:, 1])) + 1]
    snapshots, detector = (
        [Snapshot.create_default(single_uav, Sensors()) for _ in steps],
        CommandDropoutDetector(single_uav),
    )
    for snapshot, row in zip(snapshots, steps, strict=True):
        snapshot.motion[0, :6] = *row[7:10] * (1, 1, -1), *row[13:16]
    detector.reset(replace(EAST, headings=None))
    detector.mark_dropouts(snapshots[0])
    for row, snapshot in zip(steps, snapshots[1:], strict=False):
        detector.set_command(StepCommand(np.zeros(1, int), np.append(row[1:4] * (1, 1, -1), np.nan)[None], ONE[0]))
        detector.mark_dropouts(snapshot)
    assert len(steps) > 70 and sum(snapshot.lapsed[0] for snapshot in snapshots) <= 0.03 * len(steps)


def test_team_of_64_flies_with_no_camera(closing, three_gaps, read_until_ready):
    starts = np.array([[4.0 * (n // 8), 4.0 * (n % 8), 6] for n in range(64)])
    uavs = three_gaps.uavs.model_copy(update={"starts": tuple(map(tuple, starts))})
    scenario = three_gaps.model_copy(update={"uavs": uavs})
    remote = closing(attach(AirSimConfig(command="serve"))(scenario, 1, Sensors(motion=True)))
    remote.reset(0, Layout(starts, EAST.solids[:0], np.zeros(3), targets=0))
    velocity = np.outer(np.linspace(-1, 1, 64), [1, 0, 0])[None]
    for _ in range(8):
        read_until_ready(remote)
        remote.command(velocity, np.ones((1, 64), bool))
    reading = read_until_ready(remote)
    assert reading.motion[..., :3] == pytest.approx(velocity, abs=0.05)
    assert reading.metrics["frames_per_s"] == 0 and not reading.contact.any() and not reading.lapsed.any()
