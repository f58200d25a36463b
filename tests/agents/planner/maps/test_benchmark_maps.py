import numpy as np
import pytest
from scipy import ndimage

from skysweep.agents.planner.maps.benchmark_maps import ALTITUDE, SCENES, SIDE, draw_scene
from skysweep.agents.planner.maps.occupancy_mapping import OccupancyMapper
from skysweep.envs.geometry.intersections import cast_rays, make_beams


@pytest.mark.parametrize("name", SCENES)
def test_scene_varies_by_seed_and_route_is_feasible(name):
    footprints = [draw_scene(name, seed).compute_occupancy() for seed in (0, 0, 1)]
    assert (footprints[0] == footprints[1]).all()
    assert (footprints[0] != footprints[2]).any()
    route, pieces = SCENES[name][1], ndimage.label(~footprints[0])[0]
    assert pieces[route.start[::-1]] == pieces[route.goal[::-1]] > 0


def test_three_walls_130_m_apart_cross_the_straight_line():
    scene = draw_scene("walls", 3)
    assert np.diff(scene.solids[:, 2]) == pytest.approx([130, 130])
    assert ndimage.label(scene.compute_occupancy()[:, 220])[1] == 3


def test_lidar_hits_fall_on_the_footprint():
    scene, mapper, ranges = draw_scene("town", 0), OccupancyMapper((SIDE, SIDE), 0), np.empty(360)
    position = np.array([250.5, 25.5, ALTITUDE])
    cast_rays(scene.solids, tuple(position), 0.0, make_beams(range(360)), 200.0, ranges)
    xs, ys = mapper.sweep(position, ranges)
    assert len(xs) > 50
    assert ndimage.binary_dilation(scene.compute_occupancy(), np.ones((3, 3)))[ys, xs].all()
    assert len(mapper.sweep(position, ranges)[0]) == 0


def test_lidar_hit_and_known_obstacle_have_same_margin():
    mapper, known, seen = OccupancyMapper((20, 20), 3), np.zeros((20, 20), bool), np.zeros((20, 20), bool)
    xs, ys = mapper.sweep(np.array([1.5, 4.5, ALTITUDE]), np.array([np.inf, 10, np.inf, np.inf]))
    known[14, 1] = seen[ys, xs] = True
    assert (seen == mapper.inflate_obstacles(known)).all()
