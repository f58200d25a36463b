"""The parts of the nodes that need no ROS."""

import cmath
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.deploy.onboard.sensor_input import UnusableInputError
from skysweep.agents.deploy.ros import sensor_conversion
from skysweep.agents.deploy.ros.coordinate_frames import RosMotion
from skysweep.agents.deploy.ros.path_follower import NoPathError, PathFollower, PathFollowerConfig
from skysweep.agents.planner.maps.map_frame import MapFrame
from skysweep.agents.planner.vin.weights import Weights
from skysweep.core.errors import SkysweepError
from skysweep.envs.readings import Rays


def test_north_heading_is_ros_yaw_of_90_degrees():
    moving = RosMotion.from_motion(np.array([3, 1, 2, 0, 0, 0, 0.1, 0.2, 0.3, 0, 0, -9.81]))
    np.testing.assert_allclose(moving.orientation, [0, 0, 0.5**0.5, 0.5**0.5], atol=1e-9)
    np.testing.assert_allclose([moving.velocity, moving.rates], [[3, -1, 2], [0.1, -0.2, -0.3]], atol=1e-9)
    assert moving.acceleration[2] == 9.81
    nose_up_facing_east = RosMotion.from_motion(np.array([0, 0, 1, 0, 0.5, math.pi / 2, *[0] * 6]))
    np.testing.assert_allclose(nose_up_facing_east.velocity, [math.sin(0.5), 0, math.cos(0.5)], atol=1e-9)


@given(st.lists(st.floats(-1.5, 1.5), min_size=12, max_size=12))
def test_motion_conversion_round_trips(row):
    motion = np.array(row) * np.where(np.arange(12) == 5, 2, 1)
    np.testing.assert_allclose(RosMotion.from_motion(motion).to_motion(), motion, atol=1e-9)


def make_image(pixels, encoding, padding=0):
    rows = np.pad(pixels.view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    size = {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(encoding=encoding, is_bigendian=pixels.dtype.byteorder == ">", data=rows.tobytes(), **size)


def make_info(width, height, k_focal, p_focal=0, roi=(0, 0, 0, 0)):
    cx, cy = (width - 1) / 2, (height - 1) / 2
    region = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    k, p = [k_focal, 0, cx, 0, k_focal, cy], [p_focal, 0, cx, 0, 0, p_focal, cy]
    return SimpleNamespace(width=width, height=height, k=k, p=p, roi=region)


@pytest.mark.parametrize(
    ("size", "info", "expected"),
    [
        ((160, 120), make_info(160, 120, 80), (80, 80, 79.5, 59.5)),
        ((160, 120), make_info(160, 120, 104, 80), (80, 80, 79.5, 59.5)),
        ((80, 60), make_info(160, 120, 104, 80), (40, 40, 39.5, 29.5)),
        ((100, 60), make_info(160, 120, 80, roi=(20, 40, 100, 60)), (80, 80, 59.5, 19.5)),
        ((50, 30), make_info(160, 120, 104, 80, roi=(20, 40, 100, 60)), (40, 40, 29.5, 9.5)),
        ((160, 120), make_info(160, 120, 0), None),
    ],
    ids=["k only", "rectified", "binned", "roi", "roi and binned", "uncalibrated"],
)
def test_intrinsics_use_projection_roi_and_binning(size, info, expected):
    assert sensor_conversion.read_intrinsics(SimpleNamespace(width=size[0], height=size[1]), info) == expected


def test_images_decode_to_metres_or_rgb_and_other_encodings_are_rejected():
    depth = make_image(np.array([[2500, 0]], ">u2"), "16UC1", padding=3)
    assert sensor_conversion.decode_image("", depth, is_depth=True).tolist() == [[2.5, 0]]
    red = make_image(np.tile(np.uint8([0, 0, 200, 255]), (2, 2, 1)), "bgra8")
    assert sensor_conversion.decode_image("", red, is_depth=False)[0, 0].tolist() == [200, 0, 0]
    with pytest.raises(SkysweepError, match="/cam: has the encoding 'bgra8'; expected one of 32FC1"):
        sensor_conversion.decode_image("/cam", red, is_depth=True)
    red.data = red.data[:-1]
    with pytest.raises(UnusableInputError, match="truncated"):
        sensor_conversion.decode_image("/cam", red, is_depth=False)


def test_scan_angles_are_anticlockwise_and_missing_beams_are_rejected():
    angles = {"angle_min": -math.pi / 2, "angle_increment": math.pi / 4}
    scan = SimpleNamespace(**angles, range_min=0.2, range_max=9, ranges=[1, math.nan, 3, -math.inf, 5])
    assert sensor_conversion.read_rays("", scan, Rays((90, 45, 0, 315, -90), 4)).tolist() == [1, 0, 3, 0.2, math.inf]
    with pytest.raises(SkysweepError, match="no beam 180 degrees"):
        sensor_conversion.read_rays("/scan", scan, Rays((0, 180)))


def test_path_avoids_unknown_cells_and_scan_hits_in_rotated_map():
    occupancy, frame = np.zeros((160, 160), np.int8), MapFrame((5, -3, 1.0), 0.25)
    occupancy[:110, 78:82] = -1  # unknown ground, with a way round above it
    start, goal = (frame.to_metres(complex(x, 40)) for x in (30, 130))

    def find_highest_row(follower):
        assert 0 < abs(follower.compute_velocity(start, 0j, goal)) <= 2 + 1e-9 and abs(follower.path[-1] - goal) < 1
        return max(frame.to_cells(point).imag for point in follower.path)

    bold = PathFollower(occupancy, frame, PathFollowerConfig(allow_unknown=True), Weights.load())
    assert find_highest_row(bold) < 50 and cmath.phase(bold.compute_velocity(start, 0j, goal)) == pytest.approx(
        1.0, abs=math.pi / 4
    )
    follower_with_planner = PathFollower(occupancy, frame, PathFollowerConfig(), Weights.load())
    assert find_highest_row(follower_with_planner) >= 110 + 3 / 0.25
    follower_with_planner.add_scan_hits(np.array([frame.to_metres(complex(80, y)) for y in range(110, 160)]))
    for point, cause in ((goal, "no free path"), (frame.to_metres(80 + 40j), "within margin_m"), (900j, "off the map")):
        with pytest.raises(NoPathError, match=cause):
            follower_with_planner.compute_velocity(start, 0j, point)
