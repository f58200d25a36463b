import numpy as np

from skysweep.envs.layouts.geodesic_distance import GeodesicDistanceField


def test_vehicle_that_is_wider_than_a_gap_is_routed_around_the_wall(three_gaps):
    wall = [{"at": [30, east], "size": [1, 20, 60]} for east in (-13, 13)]  # with a gap of 6 m
    site, goal = three_gaps.changed({"obstacles": wall, "no_fly_zones": []}), np.array([60.0, 0, 0])
    narrow, wide = (GeodesicDistanceField(site, goal, radius_m)(np.array([[10.0, 0, 5]]))[0] for radius_m in (0.35, 3))
    assert narrow < 0.5 and wide > 15
