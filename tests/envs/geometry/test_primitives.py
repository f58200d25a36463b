import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from skysweep.envs.geometry.intersections import cast_rays, has_contact, make_beams
from skysweep.envs.geometry.primitives import (
    CENTRE,
    COLOUR,
    HALF,
    SHAPES,
    SOLID_COLUMNS,
    compute_rotations,
    make_rod,
    solid,
    split_tilted,
    stack_solids,
    to_upright_bounds,
    transform_solids,
)
from skysweep.envs.geometry.queries import GeometryBuffers, fill_clearance
from skysweep.envs.geometry.spatial_hash import SpatialHash

angles = st.tuples(*[st.floats(-4, 4) | st.sampled_from([0, np.pi / 2])] * 3)
points = st.tuples(*[st.floats(-3, 3)] * 3).map(np.array)
CORNERS = np.array([*np.ndindex(2, 2, 2)]) * 2 - 1
CENTRE_POINT = np.array([0, 0, 20.0])


def make_solid(shape, orientation):
    yaw, roll, pitch = orientation
    return solid(shape, CENTRE_POINT, (1, 2, 4), "#808080", yaw, roll=roll, pitch=pitch)[None]


def get_corners(solids):
    return (CORNERS * solids[0, HALF:COLOUR]) @ compute_rotations(solids)[0].T + solids[0, CENTRE:HALF]


def get_clearances(solids, positions):
    geometry = GeometryBuffers(
        SpatialHash.empty(1).store_solids(0, solids), SpatialHash.empty(1), np.zeros((1, 2), np.int64)
    )
    clearances = np.full((1, len(positions)), 10.0)
    fill_clearance(geometry, np.array([positions], float), np.ones(clearances.shape, bool), clearances)
    return clearances[0]


def test_sloping_cable_is_one_solid_for_clearance_contacts_and_lidar():
    cable, ranges = make_rod((0, -30, 2), (0, 30, 14), 0.1, "#202020")[None], np.empty(1)
    assert get_clearances(cable, [(1, 20, 12), (0, -30, 2)]) == pytest.approx([0.95, 0], abs=1e-4)
    for altitude, is_hit in ((12, True), (8, False)):
        assert has_contact(cable, np.array([[-5.0, 20, altitude], [5, 20, altitude]])) == is_hit
        cast_rays(cable, (-5.0, 20.0, float(altitude)), 0.0, make_beams([0]), 40.0, ranges)
        assert ranges[0] == pytest.approx(4.95 if is_hit else np.inf, abs=1e-4)


@given(st.sampled_from(SHAPES), angles, angles, points)
def test_clearance_is_invariant_under_a_rigid_transform(shape, orientation, rotation, offset):
    before, (yaw, roll, pitch) = make_solid(shape, orientation), rotation
    after = transform_solids(before, (5, 6, 7), yaw, roll=roll, pitch=pitch, pivot=CENTRE_POINT)
    point = CENTRE_POINT + (5, 6, 7) + compute_rotations(make_solid(shape, rotation))[0] @ offset
    assert get_clearances(after, [point]) == pytest.approx(get_clearances(before, [CENTRE_POINT + offset]), abs=1e-4)


@given(angles, points, points)
def test_box_contact_agrees_with_clearance_along_the_path(orientation, start, end):
    box, path = make_solid("box", orientation), CENTRE_POINT + np.array([start, end])
    margin = get_clearances(box, np.linspace(*path, 2000)).min() - 0.35
    assume(abs(margin) > 0.01)
    assert has_contact(box, path) == (margin < 0)


@given(angles)
def test_upright_bounds_enclose_the_solid(orientation):
    box = make_solid("box", orientation)
    assert get_clearances(to_upright_bounds(box), get_corners(box)).max() < 1e-5


def test_bounds_of_a_split_cable_follow_it():
    bounds = to_upright_bounds(split_tilted(make_rod((0, -30, 2), (0, 30, 14), 0.1, "#202020")[None], 1))
    assert get_clearances(bounds, np.linspace((0, -30, 2), (0, 30, 14))).max() < 1e-5
    assert get_clearances(bounds, [(0, 20, 8)])[0] > 3.5


def test_rows_without_roll_and_pitch_are_upright():
    row = solid("box", (0, 0, 1), (2, 2, 2), "#808080", 0.5)
    assert np.array_equal(stack_solids(row[:11], [row], np.zeros((0, 11))), [row, row])
    assert get_clearances(row[None, :11], [(0, 0, 5)]) == pytest.approx([3])
    with pytest.raises(ValueError, match=rf"11 or {SOLID_COLUMNS} columns, got the shape \(1, 12\)"):
        stack_solids(row[:12])


def test_rod_needs_distinct_ends():
    with pytest.raises(ValueError, match="expected distinct points"):
        make_rod((1, 2, 3), (1, 2, 3), 0.1, "#202020")
