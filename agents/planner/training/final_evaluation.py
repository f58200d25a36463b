"""Scoring trained weights on maps that training never saw."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ....envs.maps.grid import measure_policy_path
from ...trial import Summary
from ..config import PlannerConfig, PlannerMethodConfig
from ..evaluation.route_plots import draw_route
from ..maps.problem_generator import generate_city_grid, generate_small_map, sample_problem
from ..routes import Planner, RouteResult, summarise_routes
from ..vin.inference import run_network
from ..vin.weights import Weights

CITY_SIDE = 512
_ROUTES_PER_CITY = 10
_SMALL, _CITIES = 100, 101  # random stream ids, apart from the trainer's


def evaluate(weights: Weights, config: PlannerConfig, directory: Path, alive: Callable[[], None]) -> Summary:
    rng, sizes = np.random.default_rng([config.seed, _SMALL]), config.evaluation
    plain, walled = (
        evaluate_small_maps(weights, config.data.size, sizes.maps, walls, rng, alive) for walls in (False, True)
    )
    cities = summarise_routes(
        _run_city_routes(weights, sizes.routes, np.random.default_rng([config.seed, _CITIES]), directory, alive)
    )
    scores = {
        "success_rate": plain,
        "walled_success_rate": walled,
        "city_success_rate": cities["within_twice_optimal"],
        "city_length_ratio": cities["median_length_ratio"],
    }
    metrics = {f"eval/{name}": score for name, score in scores.items() if score is not None}
    report = scores | {"maps": sizes.maps, "routes": sizes.routes}
    return Summary(metrics, {"success_rate": plain, "evaluation": report})


def evaluate_small_maps(
    weights: Weights,
    size: int,
    maps: int,
    walls: bool,
    rng: np.random.Generator,
    alive: Callable[[], None] = lambda: None,
) -> float:
    """Return the fraction of routes, one per map, completed without collision within twice the optimal length."""
    arrived = 0
    for _ in range(maps):
        alive()
        problem = sample_problem(generate_small_map(size, rng, walls), rng)
        moves, start = run_network(weights, problem.blocked, problem.goal)[0], problem.draw_route(rng).start
        arrived += bool(
            measure_policy_path(problem.blocked, moves, start, problem.goal) <= 2 * problem.distance[start[::-1]]
        )
    return arrived / maps


def _run_city_routes(
    weights: Weights, count: int, rng: np.random.Generator, directory: Path, alive: Callable[[], None]
) -> list[RouteResult]:
    results: list[RouteResult] = []
    while len(results) < count:
        alive()
        problem = sample_problem(generate_city_grid(CITY_SIDE, rng), rng)
        planner = Planner(problem.blocked, PlannerMethodConfig(), weights)
        routes = [problem.draw_route(rng) for _ in range(min(_ROUTES_PER_CITY, count - len(results)))]
        results += map(planner.fly, routes)
    recorded = planner.fly(routes[-1], record_snapshot=True)
    draw_route(problem.blocked, routes[-1], recorded, "An unseen generated city", directory / "route.png")
    return results
