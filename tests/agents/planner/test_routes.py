import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.planner.config import PlannerMethodConfig
from skysweep.agents.planner.maps.benchmark_maps import SIDE, draw_scene
from skysweep.agents.planner.maps.occupancy_mapping import OccupancyMapper
from skysweep.agents.planner.maps.problem_generator import generate_city_grid, generate_small_map, sample_problem
from skysweep.agents.planner.maps.readers import read_map, read_routes
from skysweep.agents.planner.maps.region_hierarchy import RegionHierarchy
from skysweep.agents.planner.routes import Planner, RouteResult, summarise_routes
from skysweep.agents.planner.search.abstract_graph import GOAL, REGION, SECTION, START, STATE, AbstractGraphBuilder
from skysweep.agents.planner.search.shortest_paths import search
from skysweep.agents.planner.vin.weights import Weights
from skysweep.core.errors import SkysweepError
from skysweep.envs.maps.grid import Route

NETWORK_METHODS = ["fisheye", "fisheye-paper", "multilayer"]


def assert_valid_route(blocked, route, result):
    assert tuple(result.cells[0]) == route.start
    assert result.reached == (tuple(result.cells[-1]) == route.goal)
    for (x, y), (u, v) in itertools.pairwise(result.cells):
        assert max(abs(u - x), abs(v - y)) == 1
        assert min(u, v) >= 0
        assert not (blocked[v, u] or blocked[y, u] or blocked[v, x])


@pytest.fixture(scope="module")
def town():
    rng = np.random.default_rng(11)
    problem = sample_problem(generate_city_grid(400, rng), rng)
    return problem.blocked, [problem.draw_route(rng) for _ in range(12)]


@given(st.integers(0, 2**32), st.integers(2, 100), st.integers(2, 100), st.floats(0, 0.35))
def test_fisheye_arrives_legally_on_any_shape_of_map(seed, height, width, density):
    rng = np.random.default_rng(seed)
    blocked = rng.random((height, width)) < density
    blocked[0, :2] = False
    route = sample_problem(blocked, rng).draw_route(rng)
    result = Planner(blocked).fly(route)
    assert_valid_route(blocked, route, result)
    assert result.reached


def test_fisheye_routes_are_nearly_the_shortest(town):
    summary = summarise_routes(list(map(Planner(town[0]).fly, town[1])))
    assert summary["within_twice_optimal"] == 1
    assert 1 - 1e-9 <= summary["median_length_ratio"] < 1.05


def test_fisheye_follows_corridor_longer_than_network_horizon():
    blocked = np.zeros((33, 15), bool)
    blocked[1::4, :-1] = blocked[3::4, 1:] = True
    assert Planner(blocked).fly(Route((0, 0), (14, 32))).reached


def test_routes_are_independent_of_order(town):
    planner = Planner(town[0])
    forwards = [planner.fly(route).cells.tolist() for route in town[1]]
    assert [planner.fly(route).cells.tolist() for route in town[1][::-1]] == forwards[::-1]


def test_visited_sections_have_lower_value(town):
    route, values = max(town[1], key=lambda route: route.optimal), []
    for memory in (0, 1):
        planner = Planner(town[0], PlannerMethodConfig(memory=memory))
        planner.fly(route)
        planner.navigator.decide(route.start)  # as if it had come back
        snapshot = planner.navigator.get_snapshot(route.start)
        values.append(snapshot.section_values[np.isfinite(snapshot.section_values)].mean())
    assert values[1] < values[0] - 5


def test_abstract_search_is_optimal_and_approximates_grid_distance(town):
    route = max(town[1], key=lambda route: route.optimal)
    graph = AbstractGraphBuilder(RegionHierarchy.build(town[0]), 128).build_graph(route.start, route.goal)
    a, b = np.nonzero((graph.links[:, None, [SECTION, REGION]] == graph.links[:, [SECTION, REGION]]).all(axis=2))
    states, others = graph.links[a, STATE], graph.links[b, STATE]
    short, long = np.sort(np.abs(graph.points[states] - graph.points[others])).T
    lengths = long + (2**0.5 - 1) * short + 2.0 ** graph.sections[graph.links[a, SECTION], 0] / 8
    costs = np.where(np.arange(len(graph.points)) == GOAL, 0, np.inf)
    for _ in range(100):
        np.minimum.at(costs, states, costs[others] + lengths)
    free = np.zeros(len(graph.sections))
    assert search(graph, free, True).costs == pytest.approx(costs)
    assert search(graph, free, False).costs[START] == pytest.approx(costs[START])
    assert costs[START] == pytest.approx(route.optimal, rel=0.15)


def test_abstract_graph_size_is_independent_of_map_size():
    tile, sizes = generate_city_grid(256, np.random.default_rng(2)), []
    tile[:8] = tile[:, :8] = False
    for tiles in (1, 8):
        graph = AbstractGraphBuilder(RegionHierarchy.build(np.tile(tile, (tiles, tiles))), 512).build_graph(
            (128 * tiles, 3), (3, 200 * tiles)
        )
        assert len(graph.sections) <= 512
        sizes.append(len(graph.links))
    assert sizes[1] < 1.5 * sizes[0]


@pytest.mark.parametrize("name", NETWORK_METHODS)
def test_methods_fail_with_random_weights(town, name):
    blocked, routes = town
    trained = list(map(Planner(blocked, PlannerMethodConfig(name=name)).fly, routes))
    untrained = list(
        map(
            Planner(
                blocked, PlannerMethodConfig(name=name), Weights.load().with_random_values(np.random.default_rng(0))
            ).fly,
            routes,
        )
    )
    assert summarise_routes(trained)["success_rate"] >= 0.25
    assert summarise_routes(untrained)["success_rate"] == 0
    for route, result in zip(routes * 2, trained + untrained, strict=True):
        assert_valid_route(blocked, route, result)


def test_thin_wall_defeats_paper_methods_but_not_fisheye():
    blocked, route = np.zeros((300, 300), bool), Route((100, 20), (100, 280))
    blocked[150, :280] = True
    assert [Planner(blocked, PlannerMethodConfig(name=name)).fly(route).reached for name in NETWORK_METHODS] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("method", [{"layers": 3}, {"layers": 5}, {"name": "fisheye-paper", "magnification": 1.1}])
def test_paper_methods_avoid_large_obstacle(method):
    blocked = np.zeros((250, 250), bool)
    blocked[100:150, 90:150] = True
    assert (
        Planner(blocked, PlannerMethodConfig(**{"name": "multilayer"} | method))
        .fly(Route((130, 10), (135, 240)))
        .reached
    )


def test_paper_fisheye_needs_route_reuse_and_adaptive_factor():
    def count_arrivals(**changes):
        method = PlannerMethodConfig(name="fisheye-paper", **changes)
        return [Planner(blocked, method).fly(Route((220, 25), (220, 500))).reached for blocked in maps]

    maps = [
        OccupancyMapper((SIDE, SIDE), 3).inflate_obstacles(draw_scene(name, 101).compute_occupancy())
        for name in ("hills", "walls")
    ]
    assert count_arrivals() == [True, True]
    assert not all(count_arrivals(refresh=1))
    assert not all(count_arrivals(obstacle_factor=0.4))


@pytest.mark.parametrize("name", ["fisheye-paper", "multilayer"])
def test_paper_methods_replan_when_route_is_blocked(name):
    navigator = Planner(np.zeros((150, 150), bool), PlannerMethodConfig(name=name)).navigator
    navigator.begin((77, 140))
    navigator.decide((77, 7))
    ys, xs = np.mgrid[50:80, 30:120].reshape(2, -1)
    navigator.change(xs, ys)
    navigator.decide((77, 7))
    snapshot = navigator.get_snapshot((77, 7))
    under = (snapshot.boxes[:, :2] <= (77, 65)).all(axis=1) & (snapshot.boxes[:, 2:] > (77, 65)).all(axis=1)
    assert np.isnan(snapshot.section_values[under]).tolist() == [True]


def test_map_too_large_for_method_is_rejected():
    for method, cause in (
        (PlannerMethodConfig(name="multilayer", layers=2), "at least 3"),
        (PlannerMethodConfig(name="vin"), "up to 32"),
    ):
        with pytest.raises(SkysweepError, match=cause):
            Planner(np.zeros((200, 10), bool), method)


@pytest.mark.parametrize("name", ["vin", "astar"])
def test_small_map_routes_are_optimal(name):
    rng = np.random.default_rng(5)
    for _ in range(20):
        problem = sample_problem(generate_small_map(16, rng), rng)
        route = problem.draw_route(rng)
        result = Planner(problem.blocked, PlannerMethodConfig(name=name)).fly(route)
        assert_valid_route(problem.blocked, route, result)
        assert result.length == pytest.approx(route.optimal, rel=0.1 if name == "vin" else 1e-6)


@pytest.mark.parametrize("name", ["fisheye", "astar"])
def test_planner_avoids_new_wall_and_detects_disconnection(name):
    navigator, cell, goal = (
        Planner(np.zeros((90, 90), bool), PlannerMethodConfig(name=name)).navigator,
        (10, 5),
        (10, 85),
    )
    navigator.begin(goal)
    for step in range(300):
        if step == 10:
            navigator.change(np.arange(80), np.full(80, 40))
        dx, dy = navigator.decide(cell)
        cell = (cell[0] + dx, cell[1] + dy)
        assert not navigator.blocked[cell[::-1]]
        if cell == goal:
            break
    assert cell == goal
    navigator.change(np.arange(90), np.full(90, 40))
    assert navigator.decide((10, 5)) is None


def test_infeasible_routes_are_reported_without_moves():
    blocked = np.zeros((40, 40), bool)
    blocked[20] = True
    routes = [Route((0, 20), (0, 0)), Route((0, 0), (0, 20)), Route((0, 0), (0, 39)), Route((3, 3), (3, 3))]
    results = list(map(Planner(blocked).fly, routes))
    assert [result.outcome for result in results] == ["blocked_start", "blocked_goal", "unreachable", "reached"]
    assert [result.cells.tolist() for result in results] == [[list(route.start)] for route in routes]


def test_summary_separates_success_from_twice_optimal_rate():
    summary = summarise_routes(
        [RouteResult("reached", [], 10, 10), RouteResult("reached", [], 30, 10), RouteResult("collision", [], 1, 10)]
    )
    assert (summary["success_rate"], summary["within_twice_optimal"]) == pytest.approx((2 / 3, 1 / 3))
    assert summary["median_length_ratio"] == 2


@pytest.mark.parametrize("name", ["Paris_0_512", "32room_000"])
def test_real_map_routes_are_near_optimal(shared, name):
    blocked = read_map(shared / f"maps/movingai/{name}.map").blocked
    routes = read_routes(shared / f"maps/movingai/{name}.map.scen", blocked)[::60]
    summary = summarise_routes(list(map(Planner(blocked).fly, routes)))
    assert summary["within_twice_optimal"] >= 0.95
    assert summary["median_length_ratio"] <= 1.1
