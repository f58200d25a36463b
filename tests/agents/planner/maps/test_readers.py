import math

import numpy as np
import pytest
from PIL import Image

from skysweep.agents.planner.maps.grid_distances import compute_distances
from skysweep.agents.planner.maps.readers import read_map, read_routes
from skysweep.core.errors import SkysweepError
from skysweep.envs.maps.grid import Route

MAP = "type octile\nheight 2\nwidth 3\nmap\n.@G\nT.O\n"
BLOCKED = np.array([[False, True, False], [True, False, True]])
SCEN = "version 1\n0\tmy city.map\t3\t2\t0\t0\t2\t1\t2.5\n"
ROS = {"image": "m.png", "resolution": 0.5, "origin": [-1, 2, 0], "occupied_thresh": 0.65, "free_thresh": 0.196}
SAVED = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text,
    lambda text: text.rstrip(),
    lambda text: text.replace("\n", " \n").replace("\t", "  ") + "\n\n",
]


def write(path, text):
    path.write_bytes(text.encode())
    return path


def read_ros_map(directory, shades, **changes):
    Image.fromarray(np.array(shades, np.uint8)).save(directory / "m.png")
    return read_map(write(directory / "m.yaml", "".join(f"{key}: {value}\n" for key, value in (ROS | changes).items())))


@pytest.mark.parametrize("saved", SAVED)
def test_moving_ai_readers_ignore_whitespace_and_bom(tmp_path, saved):
    assert (read_map(write(tmp_path / "a.map", saved(MAP))).blocked == BLOCKED).all()
    assert read_routes(write(tmp_path / "a.scen", saved(SCEN)), BLOCKED) == [Route((0, 0), (2, 1), 2.5)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.map", "", "must start with"),
        ("a.map", MAP[:-4], "has 1 rows"),
        ("a.map", MAP.replace("T.O", "T."), "line 6: has 2 cells"),
        ("a.map", MAP.replace("T.O", "T?O"), "line 6: '\\?' is not a terrain code"),
        ("a.map", MAP.replace("width 3", "width 99999"), "16,384 cells a side"),
        (
            "a.map",
            MAP.replace("octile", "octile-corner") + "000\n000\n",
            "line 1: `type octile-corner` is not supported",
        ),
        ("a.map", "type hex\n", "`type hex` is not supported"),
        ("a.scen", SCEN, "after --scen"),
        ("a.png", "not a picture", "is not a .map, .geojson"),
        ("a.pgm", "P5\n9 9\n255\nshort", "damaged"),
        ("a.pgm", "P5\n20000 20000\n255\n", "16,384 cells a side"),
        ("a.yaml", "image: m.png\n", "resolution: is missing"),
        ("a.yaml", str(ROS), "m.png: No such file"),
    ],
)
def test_invalid_map_error_names_cause(tmp_path, name, text, cause):
    with pytest.raises(SkysweepError, match=cause):
        read_map(write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version 1\n", "no routes"),
        (SCEN.replace("\t2.5", ""), "line 2: expected"),
        (SCEN.replace("2.5", "nan"), "line 2: expected"),
        (SCEN.replace("3\t2", "4\t4"), "for a map of 4x4, not 3x2"),
        (SCEN.replace("2\t1\t", "-1\t1\t"), "line 2: the goal -1,1 is off the map"),
    ],
)
def test_invalid_route_file_error_names_cause(tmp_path, text, cause):
    with pytest.raises(SkysweepError, match=cause):
        read_routes(write(tmp_path / "a.scen", text), BLOCKED)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "LA"])
def test_dark_pixels_are_obstacles(tmp_path, mode):
    Image.fromarray(~BLOCKED).convert("L").convert(mode).save(tmp_path / "a.png")
    assert (read_map(tmp_path / "a.png").blocked == BLOCKED).all()


def test_16_bit_and_transparent_images_are_thresholded(tmp_path):
    Image.fromarray(np.where(BLOCKED, 9000, 60000).astype(np.uint16)).save(tmp_path / "deep.png")
    Image.fromarray(BLOCKED[..., None] * np.array([0, 0, 0, 255], np.uint8)).save(tmp_path / "clear.png")
    for name in ("deep.png", "clear.png"):
        assert (read_map(tmp_path / name).blocked == BLOCKED).all()


@pytest.mark.parametrize(
    ("changes", "blocked"),
    [
        ({}, [True, True, False]),
        ({"free_thresh": 0.25}, [True, True, False]),
        ({"free_thresh": 0.25, "mode": "scale"}, [True, True, False]),
        ({"negate": 1}, [False, True, True]),
        ({"mode": "Raw"}, [False, True, True]),
    ],
)
def test_ros_map_modes_determine_free_cells(tmp_path, changes, blocked):
    assert read_ros_map(tmp_path, [[0, 205, 254]], **changes).blocked.tolist() == [blocked]


def test_unknown_cells_are_blocked_unless_allowed(tmp_path):
    saved = {
        "trinary": ([[0, 205, 128, 254]], {"free_thresh": 0.25}),
        "inverted": ([[255, 50, 127, 1]], {"free_thresh": 0.25, "negate": 1}),
        "scale": ([[(0, 255), (128, 0), (205, 255), (255, 255)]], {"mode": "scale", "free_thresh": 0.25}),
        "raw": ([[100, 255, 255, 0]], {"mode": "raw"}),
    }
    for shades, changes in saved.values():
        assert read_ros_map(tmp_path, shades, **changes).blocked.tolist() == [[True, True, True, False]]
        assert read_map(tmp_path / "m.yaml", allow_unknown=True).blocked.tolist() == [[True, False, False, False]]
    read_ros_map(tmp_path, saved["scale"][0])
    assert read_map(tmp_path / "m.png").blocked.tolist() == [[True, True, True, False]]  # without its YAML file


def test_ros_frame_has_bottom_left_origin_and_rotation(tmp_path):
    free = np.full((4, 6), 254)
    assert read_ros_map(tmp_path, free).resolve_free_cell("goal", (0.2, 2.1), "metres") == (2, 3)
    assert read_ros_map(tmp_path, free, origin=[0, 0, math.pi / 2]).resolve_free_cell(
        "goal", (-0.7, 1.2), "metres"
    ) == (2, 2)


@pytest.mark.parametrize(
    ("point", "units", "yaw", "cause"),
    [
        ((9, 2.2), "metres", 0, "the goal 9,2.2 is off the map; x runs from -1 to 0.5 and y from 2 to 2.5, in metres"),
        ((1e308, 0), "metres", 0, "the goal 1e\\+308,0 is off the map"),
        ((0, 0), "metres", math.pi / 2, r"its corners are at \(-1, 2\), \(-1, 3.5\), \(-1.5, 3.5\), \(-1.5, 2\)"),
        ((-0.9, 2.2), "metres", 0, "the goal -0.9,2.2 is blocked; choose a free point, as x,y in metres"),
        ((-0.4, 2.2), "metres", 0, "the goal -0.4,2.2 is on unknown ground; .* --allow-unknown"),
        ((0, 0), "cells", 0, "the goal 0,0 is blocked; choose a free cell, as column,row"),
        ((0, 0), "degrees", 0, "expected a city map"),
    ],
)
def test_invalid_point_error_uses_input_units(tmp_path, point, units, yaw, cause):
    with pytest.raises(SkysweepError, match=cause):
        read_ros_map(tmp_path, [[0, 205, 254]], origin=[-1, 2, yaw]).resolve_free_cell("goal", point, units)


def test_distances_match_published_optimal_lengths(shared):
    blocked = read_map(shared / "maps/movingai/Berlin_0_256.map").blocked
    for route in read_routes(shared / "maps/movingai/Berlin_0_256.map.scen", blocked)[::100]:
        assert compute_distances(blocked, *route.goal)[route.start[::-1]] == pytest.approx(route.optimal, abs=1e-4)
