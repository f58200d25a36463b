import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from skysweep.envs.geometry.collision_checks import CollisionChecker
from skysweep.envs.rewards import Outcome


def get_outcomes(scenario, *paths, moved=None):
    moved = np.array([moved or [True] * len(paths)])
    return CollisionChecker(scenario)(np.array([paths], float), np.zeros_like(moved), moved)[0].tolist()


points = st.tuples(st.floats(20, 50), st.floats(-15, 15), st.floats(0.5, 24))


@given(points, points, st.floats(0, 14))
def test_a_leg_enters_a_zone_exactly_when_one_of_its_points_does(three_gaps, a, b, top):
    scenario = three_gaps.changed({"no_fly_zones": [{"at": [35, 0], "radius": 10, "top_radius": top, "height": 15}]})
    north, east, up = np.linspace(a, b, 5000).T
    outside = np.maximum(np.hypot(north - 35, east) - (10 + (top - 10) * up / 15), up - 15).min()
    assume(abs(outside) > 0.02)
    assert get_outcomes(scenario, [a, b]) == [Outcome.ZONE if outside < 0 else Outcome.FLYING]


def test_uavs_that_swap_places_collide_unless_one_has_left(three_gaps):
    outbound, inbound = [(0, -5, 6), (0, 5, 6)], [(0.5, 5, 6), (0.5, -5, 6)]
    assert get_outcomes(three_gaps, outbound, inbound) == [Outcome.COLLISION] * 2
    assert get_outcomes(three_gaps, outbound, inbound, moved=[True, False]) == [Outcome.FLYING] * 2


def test_crossing_the_same_place_at_different_times_is_no_collision(three_gaps):
    assert get_outcomes(three_gaps, [(0, 0, 6), (5, 0, 6)], [(0, -5, 6), (0, 0, 6)]) == [Outcome.FLYING] * 2


def test_leaving_the_bounds_and_coming_back_within_a_step_is_a_crash(three_gaps):
    assert get_outcomes(three_gaps, [(0, 49.9, 6), (0, 50.1, 6), (0, 49.9, 6)]) == [Outcome.BOUNDS]


def test_fraction_is_that_of_the_reported_hazard(three_gaps):
    zone = {"at": [35, 0], "radius": 10, "top_radius": 10, "height": 15}
    scenario = three_gaps.changed({"no_fly_zones": [zone], "uavs.min_separation": 1})
    starts = [(20, 0, 6), (0, 48, 6), (0, -5, 6), (0, 5, 6), (0, 20, 6), (0, 30, 6)]
    ends = [(40, 0, 6), (0, 58, 6), (0, 5, 6), (0, -5, 6), (1, 20, 6), (1, 30, 6)]
    contact, fraction = np.arange(6)[None] == 4, np.full((1, 6), 0.7)
    CollisionChecker(scenario)(np.linspace(starts, ends, 4, axis=1)[None], contact, np.ones((1, 6), bool), fraction)
    np.testing.assert_allclose(fraction[0], [0.25, 0.2, 0.45, 0.45, 0.7, 1])
