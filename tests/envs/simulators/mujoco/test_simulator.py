import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import solid, stack_solids
from skysweep.envs.layouts.layout import Appearance, Layout
from skysweep.envs.simulator import Imager, Sensors
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.simulators.mujoco import context
from skysweep.envs.simulators.mujoco.config import MujocoConfig
from skysweep.envs.simulators.mujoco.simulator import MujocoSimulator
from skysweep.envs.simulators.mujoco.textures import read_photographs

from ..factories import make_open_scenario

MARKER = solid("box", (12, 3, 4), (2, 3, 2), "#ff00ff", 0.4)
WALL = solid("box", (20, -8, 5), (1, 10, 10), "#808080")
COLOUR = Imager("colour", 96, 64)


def start_simulator(solids, cameras, starts=((0, 0, 6.0),), kind=MujocoSimulator, config=None, **layout):
    scenario = make_open_scenario(len(starts))
    simulator = kind(scenario, 1, Sensors(cameras, turns=True), *[config] * bool(config))
    simulator.reset(0, Layout(np.array(starts), stack_solids(solids), np.zeros(3), **layout))
    return simulator


def render_image(solids, camera=COLOUR, **options):
    return start_simulator(solids, {"colour": camera}, **options).read().colour[0, 0].astype(int)


def is_marker(frame):
    return (frame[..., 1] < 10) & (frame[..., 0] > 100)


@pytest.fixture
def green_textures(tmp_path):
    for index in range(3):
        Image.fromarray(
            np.random.default_rng(index).integers(60, 250, (9, 12, 3), np.uint8) * np.uint8([0, 1, 0])
        ).save(tmp_path / f"{index}.PNG")
    return MujocoConfig(textures=tmp_path)


def test_depth_agrees_with_the_embedded_simulators():
    rng = np.random.default_rng(0)
    solids = [
        solid(
            shape,
            rng.uniform((-25, -25, 0), (25, 25, 8)),
            rng.uniform(0.5, (3, 6, 14)),
            "#808080",
            rng.uniform(0, 6),
            roll=rng.choice([0, 0.7]),
            pitch=rng.choice([0, -1.1]),
        )
        for shape in ("box", "sphere", "cylinder") * 20
    ]
    cameras = {"level": Imager("depth", 64, 48), "tilted": Imager("depth", 40, 50, 60, -30, False, range_m=35)}
    starts, headings = [(0, 0, 6.0), (2, 0.5, 6), (-9, 7, 3)], np.array([0, 2.0, -1])
    readings = []
    for kind in (MujocoSimulator, EmbeddedSimulator):
        simulator = start_simulator(solids, cameras, starts, kind, headings=headings)
        simulator.turn(np.full((1, 3), 40.0))
        simulator.command(np.full((1, 3, 3), (3, 2.0, 0)), np.ones((1, 3), bool))
        readings.append(simulator.read())
    for name, camera in cameras.items():
        actual, expected = (reading[name] for reading in readings)
        assert 0.3 < np.mean(expected < camera.range_m) < 0.98
        assert np.mean(np.abs(actual - expected) < 0.25) > 0.97  # MuJoCo's round shapes have facets
        assert np.median(np.abs(actual - expected)[expected < camera.range_m]) < 0.01


@pytest.mark.parametrize(("heading", "pitch_deg"), [(0, 0), (0.6, -25)])
def test_the_target_keeps_its_colour_and_lands_on_its_true_box(green_textures, heading, pitch_deg):
    sizes = {"colour": (192, 128), "boxes": (192, 128), "grey": (48, 32)}
    cameras = {kind: Imager(kind, *size, 80, pitch_deg) for kind, size in sizes.items()}
    cameras["blind"] = Imager("colour", 48, 32, 80, pitch_deg, hides_targets=True)
    reading = start_simulator([MARKER, WALL], cameras, config=green_textures, headings=np.array([heading])).read()
    frame = reading.colour[0, 0]
    rows, columns = np.nonzero(is_marker(frame))
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert reading["boxes"][0, 0] * [192, 128, 192, 128] == pytest.approx(drawn, abs=1.5)
    assert not frame[~is_marker(frame)][:, (0, 2)].any()  # ground, wall and sky are all photographs
    assert not is_marker(reading["blind"]).any()
    assert np.abs(reading["grey"][0, 0] - np.asarray(Image.fromarray(frame).convert("L").reduce(4), int)).mean() < 4


def test_shadows_fall_away_from_the_sun_and_brightness_scales_the_frame():
    down, tower = Imager("colour", 64, 64, pitch_deg=-90), solid("box", (0, 0, 5), (4, 4, 10), "#808080")
    options = {"starts": [(0, 0, 30.0)], "look": Appearance(sun_azimuth_deg=90)}
    lit, shaded = (render_image(tower, down, config=MujocoConfig(shadows=on), **options) for on in (False, True))
    rows, columns = np.nonzero(shaded.sum(axis=2) < 0.7 * lit.sum(axis=2))
    assert (rows.mean(), columns.mean()) == pytest.approx((31.5, 25.5), abs=1.5)
    assert shaded[rows, columns].mean() > 0.4 * lit[rows, columns].mean()
    assert np.abs(render_image(WALL, look=Appearance(brightness=0.7)) - 0.7 * render_image(WALL)).max() <= 1


@pytest.mark.parametrize("photographed", [False, True])
def test_the_ground_stays_in_place_as_it_follows_the_camera(green_textures, photographed):
    down = {"colour": Imager("colour", 32, 32, pitch_deg=-90)}
    frames = start_simulator(
        [], down, [(29.999, -0.001, 9), (30.001, 0.001, 9)], config=green_textures if photographed else None
    )
    first, second = frames.read().colour[0].astype(int)
    assert np.abs(first - second).mean() < 1 < first[..., 1].std()


def test_closing_one_simulator_leaves_another_drawing():
    first, second = (start_simulator([MARKER], {"colour": COLOUR}) for _ in range(2))
    before = second.read().colour.copy()
    first.close()
    second.place(0, solid("box", (-900, 0, 1), (1, 1, 1), "#000000")[None])  # out of view; forces a new frame
    assert is_marker(before).any() and np.array_equal(second.read().colour, before)


def test_photographs_are_read_as_cameras_and_scanners_save_them(tmp_path):
    halves = np.repeat(np.uint8([[40], [200]]), 8, axis=0).repeat(16, axis=1)
    turned = Image.Exif()
    turned[0x0112] = 6
    (tmp_path / "day two").mkdir()
    Image.fromarray(np.rot90(halves)).save(tmp_path / "day two/été.JPG", exif=turned)
    Image.fromarray(halves.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(halves).convert("CMYK").save(tmp_path / "print.tif")
    for other_file in ("._deep.png", "Thumbs.db", "notes.txt"):
        (tmp_path / other_file).write_text("no picture")
    assert np.array(read_photographs(tmp_path))[:, (9, -9), 128, 1] == pytest.approx(np.array([[40, 200]] * 3), abs=3)


def test_invalid_texture_directory_raises(tmp_path):
    for directory, cause in ((tmp_path / "gone", "is not a directory"), (tmp_path, "contains no photographs")):
        with pytest.raises(SkysweepError, match=cause):
            read_photographs(directory)
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(SkysweepError, match=r"cannot read .*cut\.jpg"):
        read_photographs(tmp_path)


def test_missing_opengl_error_names_the_package(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(context.ctypes.util, "find_library", lambda name: None)
    with pytest.raises(SkysweepError, match="libosmesa6"):
        context.open_context(8, 8)


def test_the_missing_extra_is_named():
    code = (
        "import sys; sys.modules['mujoco'] = None; from skysweep.envs.simulators.mujoco import sensor_renderer as s; "
    )
    result = subprocess.run([sys.executable, "-c", code + "s.open_context(8, 8)"], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith("pip install 'skysweep[mujoco]'")
