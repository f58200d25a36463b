import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from skysweep.agents.planner.maps.problem_generator import draw_cell
from skysweep.agents.planner.maps.region_hierarchy import RegionHierarchy

sides = st.integers(1, 90)


def assert_connections_are_exact(hierarchy, rng):
    components = ndimage.label(~hierarchy.blocked)[0]  # with no corner cutting, diagonals connect nothing new
    for _ in range(40 * components.any()):
        a = draw_cell(components > 0, rng)
        for b in (draw_cell(components > 0, rng), draw_cell(components == components[a[::-1]], rng)):
            assert hierarchy.is_connected(a, b) == (components[a[::-1]] == components[b[::-1]])


@given(st.integers(0, 2**32), sides, sides, st.floats(0.2, 0.6))
def test_connectivity_is_exact_before_and_after_updates(seed, height, width, density):
    rng = np.random.default_rng(seed)
    blocked = rng.random((height, width)) < density
    hierarchy = RegionHierarchy.build(blocked)
    assert_connections_are_exact(hierarchy, rng)
    for _ in range(4):
        (left, right), (top, bottom) = np.sort(rng.integers(width, size=2)), np.sort(rng.integers(height, size=2))
        part = blocked[top : bottom + 1, left : right + 1]
        part[:] = rng.random(part.shape) < rng.random()
        hierarchy.update(int(left), int(top), int(right), int(bottom))
    assert (hierarchy.counts == RegionHierarchy.build(blocked).counts).all()
    assert_connections_are_exact(hierarchy, rng)


def test_single_cell_update_changes_connectivity():
    blocked = np.zeros((200, 200), bool)
    blocked[:, 77] = True
    hierarchy = RegionHierarchy.build(blocked)
    for is_blocked in (True, False, True):
        blocked[150, 77] = is_blocked
        hierarchy.update(77, 150, 77, 150)
        assert hierarchy.is_connected((0, 0), (199, 0)) != is_blocked


def test_tables_have_capacity_for_maximally_fragmented_maps():
    ys, xs = np.mgrid[:64, :64]
    for blocked in ((xs + ys) % 2 == 0, xs % 2 == 0, ys % 2 == 0):
        assert_connections_are_exact(RegionHierarchy.build(blocked), np.random.default_rng(0))
