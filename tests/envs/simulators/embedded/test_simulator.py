import dataclasses
from pathlib import Path

import numpy as np
import pytest

from skysweep.envs.geometry.intersections import has_contact
from skysweep.envs.geometry.primitives import GONE, solid, stack_solids
from skysweep.envs.layouts.layout import Appearance, Layout, draw_layout
from skysweep.envs.rendering.camera import Camera, with_uavs
from skysweep.envs.rendering.shading import GREY
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulator import ATTITUDE, Imager, Rays, Sensors
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.task.batched_env import Task, TaskConfig

from ..factories import make_open_scenario, make_sensors

ONE, STILL = np.ones((1, 1), bool), np.zeros((1, 1, 3))
IN_LINE = np.array([[0, 0, 6.0], [3, 0, 6], [0, 12, 6]])


def start_simulator(scenario, n_worlds=1, starts=None, **sensors):
    simulator, layout = EmbeddedSimulator(scenario, n_worlds, make_sensors(**sensors)), draw_layout(scenario, 0)
    layout = layout if starts is None else dataclasses.replace(layout, starts=starts)
    for world in range(n_worlds):
        simulator.reset(world, layout)
    return simulator, layout


def make_simulator(solids, starts=((0, 0, 6.0),), heading=0.0, layout=None, **parts):
    cameras, rays = ({k: v for k, v in parts.items() if isinstance(v, kind)} for kind in (Imager, Rays))
    scenario = make_open_scenario(len(starts))
    simulator = EmbeddedSimulator(scenario, 1, Sensors(cameras, rays, motion=True, turns=True, moves=True))
    headings, solids = np.full(len(starts), heading), stack_solids(solids)
    simulator.reset(0, Layout(np.array(starts), solids, np.zeros(3), headings=headings, **layout or {}))
    return simulator


def test_a_reset_and_the_same_commands_repeat_the_flight_in_any_world(three_gaps):
    simulator, layout = start_simulator(three_gaps, 2)
    commands, readings = np.random.default_rng(0).uniform(-3, 3, (8, 1, 3, 3)), []
    for world in (0, 0, 1):
        simulator.reset(world, layout)
        for command in commands:
            simulator.command(command.repeat(2, axis=0), (np.arange(2) == world)[:, None].repeat(3, axis=1))
        reading = simulator.read()
        readings.append((reading.path[world].tobytes(), reading["grey"][world].tobytes()))
    assert readings[0] == readings[1] == readings[2]


def test_frames_show_teammates_until_they_leave(three_gaps):
    simulator, layout = start_simulator(three_gaps, starts=IN_LINE, colour_px=84)
    reading, camera = simulator.read(), Camera(IN_LINE[0], 84, 84)
    alone = camera.picture(layout.solids, layout.look)
    assert np.array_equal(reading.colour[0, 0], camera.picture(with_uavs(layout.solids, IN_LINE[1:]), layout.look))
    assert not np.array_equal(reading.colour[0, 0], alone)
    assert np.abs(reading.colour[0, 0] @ GREY - reading["grey"][0, 0]).max() <= 1
    simulator.command(np.zeros((1, 3, 3)), np.array([[True, False, True]]))
    assert np.array_equal(simulator.read().colour[0, 0], alone)


@pytest.mark.parametrize("stabilised", [True, False])
def test_only_a_fixed_camera_dips_as_the_uav_speeds_up(stabilised):
    simulator = make_simulator([], colour=Imager("colour", 64, 64, stabilised=stabilised))
    simulator.command(np.array([[[5.0, 0, 0]]]), ONE)
    frame = simulator.read().colour[0, 0]
    sky = np.mean(frame[..., 2] > frame[..., 1])
    assert sky == pytest.approx(0.5, abs=0.01) if stabilised else sky < 0.35


@pytest.mark.parametrize("shape", ["box", "sphere", "cylinder"])
def test_nothing_tunnels_through_a_thin_solid(shape):
    sheet = solid(shape, (5, 0, 5), (0.01, 4, 4), "#000000")[None]
    assert has_contact(sheet, np.array([[0, 0, 5.0], [10, 0, 5]]))
    assert not has_contact(sheet, np.array([[0, 2.5, 5.0], [10, 2.5, 5]]))
    assert has_contact(sheet, np.array([[0, 0, 5.0], [0, 0, 0.2]]))  # the ground


def test_lidar_finds_a_solid_placed_mid_flight(three_gaps):
    simulator, _ = start_simulator(three_gaps, starts=IN_LINE, grey=False, lidar_beams=4, lidar_range=20)
    assert np.isinf(simulator.read()["lidar"][0, 0]).all()
    simulator.place(0, solid("cylinder", (0, -10, 5), (4, 4, 10), "#000000")[None])
    assert simulator.read()["lidar"][0, 0] == pytest.approx([np.inf, np.inf, np.inf, 8])


def test_frames_do_not_depend_on_the_threads(three_gaps):
    readings = []
    for threads in (1, 3):
        simulator = EmbeddedSimulator(three_gaps, 29, make_sensors(colour_px=64), threads)
        for world in range(29):
            simulator.reset(world, draw_layout(three_gaps, world))
        readings.append(simulator.read())
    for sensor in ("grey", "colour", "true_boxes"):
        assert np.array_equal(*(reading[sensor] for reading in readings))
    assert readings[1].colour.reshape(29 * 3, -1).any(axis=1).all()


def make_random_solids(rng, count):
    """Solids of every shape, turned, of which a third are off the ground."""
    rows = np.zeros((count, 13))
    rows[:, 11:] = rng.uniform(-4, 4, (count, 2)) * (rng.random((count, 2)) < 0.1)
    rows[:, 0], rows[:, 1:3] = rng.integers(3, size=count), rng.uniform(-2, 2, (count, 2)) * count**0.5 * 2
    rows[:, 4:7], rows[:, 7:10] = rng.uniform(0.1, (1, 4, 9), (count, 3)), rng.integers(256, size=(count, 3))
    rows[:, 3], rows[:, 10] = rows[:, 6] + 4 * (rng.random(count) < 0.3), rng.uniform(-4, 4, count)
    return rows


@pytest.mark.parametrize(
    ("count", "uavs", "pitch_deg"), [(9, 1, 0), (200, 40, 0), (1500, 3, 0), (1500, 3, -35), (900, 2, -20)]
)
def test_frames_from_the_solids_nearby_equal_those_from_all(count, uavs, pitch_deg):
    rng = np.random.default_rng(count)
    solids, heading = make_random_solids(rng, count), rng.uniform(-3, 3)
    starts = rng.uniform((-9, -9, 2), (9, 9, 9), (uavs, 3))
    cameras = {kind: Imager(kind, 45, 26, 80, pitch_deg, targets=9) for kind in ("depth", "colour", "boxes")}
    reading = make_simulator(solids, starts, heading, {"targets": 9}, **cameras).read()
    for uav, start in enumerate(starts):
        seen = with_uavs(solids, np.delete(starts, uav, axis=0))
        camera = Camera(start, 45, 26, 80, (0, np.radians(pitch_deg), heading))
        assert (~np.isclose(reading["depth"][0, uav], camera.depth(seen, 20), rtol=1e-3)).sum() <= 1
        assert (
            np.abs(reading.colour[0, uav] - camera.picture(seen, Appearance()).astype(int)).max(axis=2) > 1
        ).sum() <= 1
        assert reading["boxes"][0, uav] == pytest.approx(np.ravel([camera.box(seen, row) for row in range(9)]))


def test_sensors_turn_with_the_heading():
    wall = solid("box", (0, 10.5, 10), (100, 1, 20), "#808080")
    parts = {"depth": Imager("depth", 8, 6), "beams": Rays((0, 60, 90)), "down": Rays((0,), pitch_deg=-90)}
    simulator = make_simulator([wall], heading=np.pi / 2, **parts)
    reading = simulator.read()
    assert reading["depth"][0, 0, :5] == pytest.approx(10)
    assert reading["depth"][0, 0, 5] == pytest.approx(6 / 0.625)  # the ground
    assert [*reading["beams"][0, 0], *reading["down"][0, 0]] == pytest.approx([10, 20, np.inf, 6], rel=1e-5)
    for _ in range(4):
        simulator.turn(np.array([[-90.0]]))
        simulator.command(STILL, ONE)
    yaw = simulator.read().motion[0, 0, ATTITUDE + 2]
    assert np.degrees(yaw) == pytest.approx(24, abs=2)
    assert reading["beams"][0, 0, 0] == pytest.approx(10 / np.sin(yaw), rel=1e-4)
    for _ in range(16):
        simulator.command(STILL, ONE)
    assert simulator.read().motion[0, 0, ATTITUDE + 2] == pytest.approx(yaw, abs=0.01)


def test_a_moving_target_is_seen_and_touched_where_it_stands_until_it_is_gone():
    carts = [solid("box", (0, east, 1), (2, 2, 2), "#ffd21f") for east in (-2, 50)]
    down = {"width": 40, "height": 40, "pitch_deg": -90}
    cameras = {"boxes": Imager("boxes", targets=3, **down), "depth": Imager("depth", **down)}
    cameras["blind"] = Imager("depth", hides_targets=True, **down)
    simulator = make_simulator(carts, layout={"targets": 2, "moving": 2}, **cameras)
    reading = simulator.read()
    assert reading["boxes"][0, 0] == pytest.approx([1 / 8, 3 / 8, 5 / 12, 5 / 8] + [0] * 8)
    assert (reading["depth"].min(), reading["blind"].min()) == pytest.approx((4, 6))
    simulator.move(np.array([[[0, 0, GONE, 0], [2, 0, 1, 0]]]))
    simulator.command(STILL, ONE)
    assert simulator.read()["boxes"][0, 0] == pytest.approx([0] * 4 + [3 / 8, 1 / 8, 5 / 8, 5 / 12] + [0] * 4)
    for yaw, touching in ((0, False), (np.pi / 4, True)):
        simulator.move(np.array([[[0, 0, GONE, 0], [1.7, 0, 6, yaw]]]))
        simulator.command(STILL, ONE)
        assert simulator.read().contact[0, 0] == touching


@pytest.mark.parametrize(("altitude", "crashes"), [(6, False), (7.8, True), (4.2, True)])
def test_a_uav_fits_through_a_window_in_a_turned_wall(altitude, crashes):
    wall = [solid("box", (3, 3, up), (0.1, 20, 4), "#808080", np.pi / 4) for up in (2, 10)]
    simulator, contact = make_simulator(wall, [(0, 0, altitude)]), False
    for _ in range(20):
        simulator.command(np.array([[[1.0, 1, 0]]]), ONE)
        contact |= simulator.read().contact[0, 0]
    assert contact == crashes


@pytest.mark.parametrize("height", [47, 48])
def test_a_far_tower_shows_over_a_crowd_of_low_solids(height):
    solids = (
        make_random_solids(np.random.default_rng(0), 300)[:, :11] * [1, 1, 1, 0.5, 1, 1, 0.5, 1, 1, 1, 1]
        + np.eye(11)[1] * 90
    )
    towers = [
        solid("box", (north, east, 0), (9, north / 9, north), "#ff00ff") for north, east in ((250, 90), (4000, 0))
    ]
    solids = stack_solids(solids, towers)
    frame = make_simulator(solids, layout={"targets": 0}, colour=Imager("colour", 64, height)).read().colour[0, 0]
    assert (frame[12, (32, 43), 1] == 0).all()
    assert np.array_equal(frame, Camera(np.array([0, 0, 6]), 64, height).picture(solids, Appearance()))


def test_the_manuals_own_simulator_flies_as_the_embedded_one_does():
    example = {}
    exec((Path(__file__).parents[4] / "docs/simulators.md").read_text().split("```python")[1].split("```")[0], example)
    rules, ends = TaskConfig(load_scenario("forest").changed({"sensors.depth": False, "scatter": []})), []
    for simulator in (example["OpenSky"], EmbeddedSimulator):
        task = Task(rules, 1, simulators=simulator)
        task.begin(0, 0)
        for _ in range(9):
            task.step(np.full((1, 1, 4), 0.5))
        ends.append([*task.position[0, 0], *task.state.motion[0, 0]])
    assert ends[0] == ends[1] and np.hypot(*ends[0][3:5]) > 1
