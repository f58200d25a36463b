"""The tiled renderer against a plain ray caster that shares none of its geometry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from skysweep.envs.geometry.primitives import BOX, SPHERE, solid
from skysweep.envs.layouts.layout import Appearance, draw_layout
from skysweep.envs.rendering import shading
from skysweep.envs.rendering.camera import Camera, with_uavs
from skysweep.envs.rendering.depth import GROUND, SKY

EYE = np.array([0, 0, 5.0])
MARKER = solid("box", (11, 0, 5), (2, 2, 2), "#ffd21f")


def iter_intersections(row, origin, ray):
    """Each (distance, outward normal) at which a ray crosses a solid's surface."""
    flip = np.diag([1, 1, -1])  # SciPy's frame is north, east and down
    half, axes = row[4:7], flip @ Rotation.from_euler("ZYX", row[[10, 12, 11]]).as_matrix().T @ flip
    o, d = axes @ (origin - row[1:4]) / half, axes @ ray / half
    curved = {BOX: [], SPHERE: [0, 1, 2]}.get(row[0], [0, 1])
    flat = [axis for axis in range(3) if axis not in curved]
    if curved:
        a, b, c = d[curved] @ d[curved], o[curved] @ d[curved], o[curved] @ o[curved] - 1
        if b * b > a * c:
            t = (-b - np.sqrt(b * b - a * c)) / a
            point = o + t * d
            if all(abs(point[flat]) <= 1):
                yield t, np.where(np.isin(range(3), curved), point, 0) / half @ axes
    for axis in flat:
        if d[axis]:
            side = -np.sign(d[axis])
            t = (side - o[axis]) / d[axis]
            point = o + t * d
            if point[curved] @ point[curved] <= 1 and all(abs(point[flat]) <= 1 + 1e-9):
                yield t, axes[axis] * side


@np.errstate(over="ignore")  # the hash of a patch wraps around
def render_reference(camera, solids, look):
    turn = Rotation.from_euler("ZYX", camera.attitude[::-1]).as_matrix()
    focal = camera.width / 2 / np.tan(np.radians(camera.fov_deg) / 2)
    azimuth, elevation = np.radians(look.sun_azimuth_deg), shading.SUN_ELEVATION
    sun = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    picture = np.zeros((camera.height, camera.width, 3))
    depths, segments = np.zeros((2, camera.height, camera.width))
    for y, x in np.ndindex(picture.shape[:2]):
        ray = turn @ [1, (x + 0.5 - camera.width / 2) / focal, (y + 0.5 - camera.height / 2) / focal] * [1, 1, -1]
        depth, colour = np.inf, np.multiply(look.sky, 1 - shading.SKY_FADE * ray[2] / (1 + abs(ray[2])))
        segments[y, x] = GROUND if ray[2] < 0 else SKY
        if ray[2] < 0:
            depth = -camera.eye[2] / ray[2]
            patch = np.floor((camera.eye + depth * ray)[:2] / look.patch_size).astype(np.int32)
            shade = (shading.hash_patch(*patch, np.uint32(look.texture_seed)) - 0.5) * look.ground_contrast
            colour = np.multiply(look.ground, 1 + shade / (1 + (depth / shading.HAZE_M) ** 2))
        for index, row in enumerate(solids):
            for t, normal in iter_intersections(row, camera.eye, ray):
                if 0 < t < depth:
                    segments[y, x] = index
                    light = max(0, normal @ sun / np.linalg.norm(normal))
                    depth, colour = t, row[7:10] * (shading.AMBIENT + (1 - shading.AMBIENT) * light)
        picture[y, x] = np.minimum(colour * look.brightness, 255)
        depths[y, x] = depth
    return picture, depths, segments


@pytest.mark.parametrize("seed", range(6))
def test_pictures_depths_and_segments_equal_a_plain_ray_casters(seed):
    rng = np.random.default_rng(seed)
    solids = np.array(
        [
            solid(shape, rng.uniform((-4, -12, 0), (20, 12, 9)), rng.uniform(1, 7, 3), f"#{rng.integers(2**24):06x}")
            for shape in ("box", "sphere", "cylinder") * 2
        ]
        + [solid("box", (0, 14, 5), (60, 1, 10), "#808080")]  # reaches behind the camera
    )
    solids[:6, 10] = rng.uniform(-4, 4, 6) * (seed > 1)
    solids[:6, 11:] = rng.uniform(-4, 4, (6, 2)) * (seed > 3)
    solids = with_uavs(solids, np.array([[2, 0.5, 5]]))
    attitude = tuple(rng.uniform(-0.6, 0.6, 3) * (seed % 2))
    camera = Camera(EYE + 0.1, 37, 26, rng.uniform(60, 110), attitude)
    look = Appearance(
        seed, 3.0, brightness=rng.uniform(0.7, 1.3), sun_azimuth_deg=rng.uniform(0, 360), ground_contrast=seed / 5
    )
    picture, depths, segments = render_reference(camera, solids, look)
    wrong = np.abs(camera.picture(solids, look) - picture).max(axis=2) > 1
    wrong |= ~np.isclose(camera.depth(solids), depths, rtol=1e-3) | (camera.segments(solids) != segments)
    assert wrong.sum() <= 2  # a ray may graze an edge


def test_a_two_metre_marker_at_ten_metres_covers_a_hundredth_of_the_frame():
    assert Camera(EYE, 84, 84).box(MARKER[None]) == pytest.approx([0.45, 0.45, 0.55, 0.55])


@pytest.mark.parametrize(("wall_east", "seen"), [(0, False), (0.8, False), (1.25, True), (5, True)])
def test_a_mostly_hidden_target_has_no_box(wall_east, seen):
    wall = solid("box", (5, wall_east, 5), (0.1, 2, 4), "#000000")
    assert Camera(EYE, 84, 84).box(np.array([MARKER, wall])).any() == seen


@pytest.mark.parametrize("north", [-45, 20])
def test_a_tiny_or_passed_target_has_no_box(north):
    assert not Camera(np.array([north, 0, 5]), 84, 84).box(MARKER[None]).any()


@given(st.sampled_from(["box", "sphere", "cylinder"]), st.floats(5, 25), st.floats(-0.6, 0.6), st.floats(-0.3, 0.3))
def test_the_true_box_fits_the_drawn_pixels(shape, north, bearing, roll):
    solids = solid(shape, (north, north * bearing, 4), (2, 3, 2), "#ff00ff", yaw=north)[None]
    camera = Camera(EYE, 400, 300, attitude=(roll, 0, 0))
    rows, columns = np.nonzero(camera.picture(solids, Appearance())[..., 1] == 0)
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert camera.box(solids) * [400, 300, 400, 300] == pytest.approx(drawn, abs=2)


def test_zones_are_never_drawn(three_gaps):
    layouts = [draw_layout(scenario, 0) for scenario in (three_gaps, three_gaps.changed({"no_fly_zones": []}))]
    assert np.array_equal(*(Camera(EYE, 84, 84).picture(layout.solids, layout.look) for layout in layouts))


@pytest.mark.parametrize(("field", "changed"), [("cloud_contrast", SKY), ("sky_glow", SKY), ("wall_contrast", 1)])
def test_each_pattern_shades_its_own_surface_and_never_the_target(field, changed):
    solids, camera = np.array([MARKER, solid("box", (20, 0, 5), (1, 30, 10), "#808080")]), Camera(EYE, 84, 60)
    surface, shades = camera.segments(solids) == changed, []
    for seed in range(4):
        plain, patterned = (camera.picture(solids, Appearance(seed, **{field: share})) for share in (0, 0.3))
        assert np.array_equal(plain[~surface], patterned[~surface])
        shades.append(patterned[surface][:, 0] / plain[surface][:, 0] - 1)
        assert np.ptp(shades[-1]) > 0.02 and np.abs(shades[-1]).max() <= (0.31 if field == "sky_glow" else 0.16)
    assert np.allclose(shades[0], shades[1]) == (field == "sky_glow")


def test_the_sky_glows_towards_the_sun():
    sky = Camera(EYE, 84, 84).picture(MARKER[None], Appearance(sun_azimuth_deg=90, sky_glow=0.2))[35, :, 0]
    assert sky[-1] / sky[0] == pytest.approx(1.14 / 0.86, abs=0.02)
