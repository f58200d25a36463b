"""A per-process cache of a city's route sampler, planner and planned routes."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from ...core.arrays import BoolArray, FloatArray
from .city import CityMap
from .distance_field import DistanceField
from .streets import CityRoute, Streets
from .trunks import draw_trunks

_PATH_STRIDE = 8  # a path has one point per cell; every eighth is enough to place obstacles along it


class Guide(Protocol):
    """A waypoint planner whose only input is the map. Points are (north, east) in metres."""

    def plan(self, start: FloatArray, goal: FloatArray) -> FloatArray:
        """Return the path from `start` to `goal`, with no rows if none exists."""

    def begin(self, uav: int, goal: FloatArray, track: FloatArray | None = None) -> None:
        """Set the goal of `uav`, and its `track` if that is already planned."""

    def next(self, positions: FloatArray, flying: BoolArray | None = None) -> FloatArray:
        """Return each UAV's next waypoint, with shape (uavs, 2)."""


GuideFactory = Callable[[DistanceField, int], Guide]  # takes the map and the UAV count


class PlannedRoute(NamedTuple):
    route: CityRoute  # the shortest route, which sets the time limit and the score
    track: FloatArray  # the planner's path


class CityRouteCache:
    def __init__(self, city: CityMap, guide_factory: GuideFactory) -> None:
        self.city, self._guide_factory = city, guide_factory
        self._streets, self._planner = Streets(city), guide_factory(city.clearance, 1)
        self._routes: dict[tuple[int, tuple[float, float]], PlannedRoute] = {}

    def guide(self, uavs: int) -> Guide:
        return self._guide_factory(self.city.clearance, uavs)

    def sample_route(self, rng: np.random.Generator, apart_m: tuple[float, float]) -> PlannedRoute:
        route = self._streets.draw_route(rng, *apart_m)
        return PlannedRoute(route, self._planner.plan(route.start, route.goal))

    def get_cached_route(self, number: int, apart_m: tuple[float, float]) -> PlannedRoute:
        """Return the route sampled with seed `number`, planning it on first use."""
        if (key := (number, apart_m)) not in self._routes:
            self._routes[key] = self.sample_route(np.random.default_rng(number), apart_m)
        return self._routes[key]

    def draw_solids(self, routes: list[PlannedRoute], rng: np.random.Generator, ground_each_m2: float) -> FloatArray:
        """Return the walls, then the sampled obstacles. Walls come first so that environments can share them.

        The planner may choose another path than the shortest route, so obstacles are placed along both.
        """
        tracks = [np.vstack([track[::_PATH_STRIDE], track[-1]]) for _, track in routes if len(track)]
        paths = [planned.route.points for planned in routes] + tracks
        return np.vstack([self.city.solids, draw_trunks(self.city.clearance, paths, rng, ground_each_m2)])


get_route_cache = lru_cache(maxsize=2)(CityRouteCache)
