"""A real camera's images and ranges on their way to the policy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.deploy.onboard.images import Intrinsics, get_intrinsics, resample_image
from skysweep.agents.deploy.onboard.sensor_input import (
    CameraAdapter,
    CameraMount,
    SensorOptions,
    UnusableInputError,
    check_ranges,
    normalise_ranges,
    parse_camera_mounts,
)
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import solid
from skysweep.envs.readings import Imager
from skysweep.envs.rendering.camera import Camera

DEPTH = Imager("depth", 32, 24)
VGA = Intrinsics(320, 320, 319.5, 239.5)
LEVEL, FIXED, GIMBAL = np.zeros(3), CameraMount(False), CameraMount(True)


def make_adapter(imager=DEPTH, mount=FIXED):
    return CameraAdapter("/camera", imager, mount, SensorOptions(), lambda message: None)


@pytest.mark.parametrize(("focal_px", "coverage"), [(20, 1), (80, 0.25)], ids=["wider", "narrower"])
def test_bearing_is_independent_of_focal_length(focal_px, coverage):
    depth = np.full((60, 80), np.inf, np.float32)
    depth[:, 40 + focal_px // 4 : 40 + focal_px * 3 // 8 + 1] = 2.5  # at slopes from 1/4 to 3/8
    image = resample_image(depth, Intrinsics(focal_px, focal_px, 39.5, 29.5), Imager("depth", 16, 12))
    np.testing.assert_allclose(image.frame[6], np.where(np.arange(16) == 10, 2.5, 20))
    assert image.coverage == coverage


def test_image_of_trained_size_is_unchanged_and_grey_uses_luma_weights():
    colours = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    imager = Imager("colour", 40, 30, fov_deg=70)
    np.testing.assert_array_equal(make_adapter(imager).convert_image(colours, None, LEVEL), colours)
    red, grey = np.tile(np.uint8([200, 0, 0]), (2, 2, 1)), Imager("grey", 2, 2)
    assert resample_image(red, get_intrinsics(grey), grey).frame[0, 0] == 60
    with pytest.raises(UnusableInputError, match="40x30 and has no calibration"):
        make_adapter(grey).convert_image(colours, None, LEVEL)


@pytest.mark.parametrize("invalid", [0, np.nan])
@given(first=st.integers(0, 31), count=st.integers(1, 32))
def test_invalid_columns_read_as_nearest_or_cause_hold(invalid, first, count):
    depth, is_invalid = np.full((480, 640), 8, np.float32), np.zeros(32, bool)
    depth[:, 20 * first : 20 * (first + count)], is_invalid[first : first + count] = invalid, True
    if is_invalid.mean() > 0.25:
        with pytest.raises(UnusableInputError, match=r"--max-invalid 0\.25"):
            make_adapter().convert_image(depth, VGA, LEVEL)
    else:
        assert (make_adapter().convert_image(depth, VGA, LEVEL) == np.where(is_invalid, 0, 8)).all()


def test_speckle_is_filled_and_pixels_outside_view_do_not_count():
    depth = np.where(np.random.default_rng(0).random((480, 640)) < 0.1, 0, np.float32(8))
    assert (make_adapter().convert_image(depth, VGA, LEVEL) == 8).all()
    depth[100:380, 100:540] = 0
    with pytest.raises(UnusableInputError, match="invalid"):
        make_adapter().convert_image(depth, VGA._replace(fx=160, fy=160), LEVEL)


def test_narrow_image_is_padded_from_nearest_valid_column():
    depth = np.ones((480, 640), np.float32)
    depth[:, :25] = 0
    assert make_adapter().convert_image(depth, VGA._replace(fx=400), LEVEL)[12, :6].tolist() == [1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("is_trained_stabilised", "mount", "camera_attitude", "trained_attitude"),
    [
        (True, FIXED, (0.3, -0.25, 1), (0, 0, 1)),
        (False, GIMBAL, (0, 0, 1), (0.3, -0.25, 1)),
        (True, CameraMount(True, -15), (0, math.radians(-15), 1), (0, 0, 1)),
    ],
)
def test_image_is_reprojected_to_trained_mount(is_trained_stabilised, mount, camera_attitude, trained_attitude):
    solids, eye = np.array([solid("box", (4, 5, 4), (2, 2, 8), "#808080")]), np.array([0, 0, 3.0])
    source = Camera(eye, 320, 320, 130, camera_attitude).depth(solids)
    expected = Camera(eye, 32, 24, 90, trained_attitude).depth(solids, 20)
    adapter = make_adapter(Imager("depth", 32, 24, stabilised=is_trained_stabilised), mount)
    frame = adapter.convert_image(source, get_intrinsics(Imager("depth", 320, 320, 130)), np.array([0.3, -0.25, 1]))
    assert np.isclose(frame, expected, rtol=0.05).mean() > 0.97


def test_unknown_mount_holds_from_first_tilt_until_orientation_is_known():
    adapter, depth = make_adapter(mount=None), np.full((24, 32), 8, np.float32)
    assert (adapter.convert_image(depth, None, LEVEL) == 8).all()
    for attitude in (np.array([0, -0.1, 0]), LEVEL):
        with pytest.raises(UnusableInputError, match="--camera-mount"):
            adapter.convert_image(depth, None, attitude)
    assert (adapter.convert_image(depth, None, np.array([0, -0.1, 0]), axes=np.eye(3)) == 8).all()


def test_only_ranges_at_or_beyond_maximum_are_free():
    ranges = normalise_ranges([math.nan, 0, -1, 0.1, -math.inf, 3, 9, math.inf], 0.2, 9)
    assert ranges.tolist() == [0, 0, 0, 0.2, 0.2, 3, math.inf, math.inf]
    assert check_ranges("/scan", ranges, 0.5) is ranges
    for rejected, max_fraction in ((ranges, 0.25), (ranges[:1], 1), (ranges[:0], 1)):
        with pytest.raises(UnusableInputError, match="/scan has more invalid"):
            check_ranges("/scan", rejected, max_fraction)


def test_camera_mounts_parse_by_name_with_default():
    options = SensorOptions(mounts=parse_camera_mounts(["fixed:-12.5", "colour=gimbal"], ["depth", "colour"]))
    assert (options.get_mount("depth"), options.get_mount("colour")) == (CameraMount(False, -12.5), GIMBAL)
    for text in ("level", "fixed:91", "front=fixed"):
        with pytest.raises(SkysweepError, match="--camera-mount"):
            parse_camera_mounts([text], ["depth"])
