import numpy as np
import pytest
import shapely

from skysweep.agents.planner.vin.weights import Weights
from skysweep.agents.planner.waypoints import Waypoints
from skysweep.envs.maps.city import generated_city
from skysweep.envs.maps.streets import Streets


@pytest.fixture(scope="module")
def town():
    city, rng = generated_city(3), np.random.default_rng(0)
    streets = Streets(city)
    return city, [streets.draw_route(rng) for _ in range(8)]


def simulate_uavs(guide, routes, steps, jitter=0.0):
    """Each UAV moves a metre a step towards its waypoint. Gives (steps, uavs, 2), and who arrived."""
    rng, goals = np.random.default_rng(0), np.array([route.goal for route in routes])
    for uav, goal in enumerate(goals):
        guide.begin(uav, goal)
    flown, flying = [np.array([route.start for route in routes])], np.ones(len(routes), bool)
    while flying.any() and len(flown) < steps:
        offsets = guide.next(flown[-1], flying) - flown[-1]
        distances = np.linalg.norm(offsets, axis=1, keepdims=True)
        assert distances.max() <= 18
        flown.append(flown[-1] + offsets / np.maximum(distances, 1) + rng.uniform(-jitter, jitter, offsets.shape))
        flying &= np.linalg.norm(flown[-1] - goals, axis=1) > 2
    return np.array(flown), ~flying


def test_waypoint_paths_are_near_optimal_and_collision_free(town):
    city, routes = town
    flown, arrived = simulate_uavs(Waypoints(city.clearance, len(routes)), routes, 2500)
    paths = shapely.linestrings(flown.swapaxes(0, 1))
    assert arrived.all()
    assert (shapely.length(paths) < 1.1 * np.array([route.length for route in routes])).all()
    assert shapely.distance(city.outline, paths).min() > 0.9


def test_noisy_uav_arrives_only_with_trained_weights(town):
    city, routes = town
    assert simulate_uavs(Waypoints(city.clearance, 4), routes[:4], 2500, jitter=0.3)[1].all()
    untrained = Waypoints(city.clearance, 1, weights=Weights.load().with_random_values(np.random.default_rng(0)))
    flown = simulate_uavs(untrained, routes[:1], 100)[0]
    assert np.linalg.norm(flown[-1] - flown[0]) < 40


def test_displaced_uav_is_replanned_and_uav_inside_building_is_lost(town):
    city, (route, other, *_) = town
    guide = Waypoints(city.clearance, 1)
    track = guide.plan(route.start, route.goal)
    guide.begin(0, route.goal, track)
    assert np.array_equal(track[[0, -1]], [route.start, route.goal])
    assert (track == guide.next(route.start[None])).all(axis=1).any()
    assert 0 < np.linalg.norm(guide.next(other.start[None]) - other.start) <= 12 and not guide.lost[0]
    indoors = shapely.get_coordinates(city.outline.representative_point())
    assert np.array_equal(guide.next(indoors), indoors) and guide.lost[0]
    assert len(guide.plan(indoors[0], route.goal)) == 0
