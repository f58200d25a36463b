"""UAVs cross a city. A planner that knows the buildings gives each its next waypoint, and the policy flies to it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat

from ...core.arrays import BoolArray, FloatArray
from ...core.errors import SkysweepError
from ...core.plugins import load_plugin
from ...core.settings import Settings, make_name_validator
from ..config.scene_config import Bounds, Site, Span
from ..geometry.transforms import compute_norms, to_heading
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish
from ..state import State
from .base import Mission, compute_proximity
from .terms import ending, reward

if TYPE_CHECKING:  # these need geometry libraries and Numba, which other missions go without
    from ..maps.atlas import CityRouteCache, Guide
    from ..maps.city import CityMap as Buildings


class RouteSamplingConfig(Settings):
    """What is drawn for an episode."""

    apart_m: Span = (600, 10_000)
    """The least and the greatest straight distance from a start to its goal."""
    ground_each_m2: float = Field(150, ge=10)
    """One pole or tree stands on so much of the open ground within 20 m of a route."""
    routes: int = Field(0, ge=0, le=100_000)
    """Choose among this many routes, which saves planning them again. With 0, each is new. Trunks are always new."""


class TrainingRouteConfig(RouteSamplingConfig):
    """Short flights among more trunks, which teach more in each step."""

    apart_m: Span = (50, 120)
    """The least and the greatest straight distance from a start to its goal."""
    ground_each_m2: float = Field(40, ge=10)
    """One pole or tree stands on so much of the open ground within 20 m of a route."""
    routes: int = Field(1000, ge=0, le=100_000)
    """Choose among this many routes, which saves planning them again. With 0, each is new. Trunks are always new."""


@dataclass(frozen=True)
class CityLayout(Layout):
    tracks: tuple[FloatArray, ...] = ()  # the planner's, for each UAV


class City(Mission):
    """The buildings are those of the scenario's `city`, or else generated. `state.goals` holds the waypoints."""

    uavs: int = Field(3, ge=1, le=32)
    """Each has its own start and goal, at its own level in the altitude band."""
    town_seed: NonNegativeInt = 0
    """Chooses the generated city."""
    errands: RouteSamplingConfig = RouteSamplingConfig()
    """How far apart starts and goals lie in evaluation, and how many poles and trees stand between them."""
    practice: TrainingRouteConfig = TrainingRouteConfig()
    """Takes the place of `errands` in training."""
    planner: Annotated[str, make_name_validator("fisheye")] = "fisheye"
    """`fisheye`, or `module:Class` of your own."""
    guided: bool = True
    """Otherwise the policy is given its final goal in place of the planner's waypoints."""
    time_factor: PositiveFloat = 3
    """A UAV has this many times as long as its shortest route takes at full speed."""
    arrival_m: PositiveFloat = 2
    """A UAV has arrived within this distance of its final goal."""
    cruise_mps: PositiveFloat = 3
    """Faster flight earns no more `progress`, and costs `speeding`."""
    margin_m: PositiveFloat = 1
    """The `proximity` term begins at this distance from a solid."""

    def team_size(self, site: Site) -> int:
        return self.uavs

    def check(self, site: Site) -> None:
        if site.uavs.starts:
            raise ValueError("uavs.starts: the city mission draws its own starts; remove them")

    def extent(self, site: Site) -> Bounds:
        """A file that is not on this machine is missed only when an episode is drawn."""
        if site.city and not Path(site.city).expanduser().is_file():
            return site.bounds
        try:
            north, east = self.buildings(site).bounds.tolist()
        except SkysweepError as error:
            raise ValueError(str(error)) from None
        return Bounds(north=north, east=east, altitude=site.bounds.altitude)

    def for_training(self) -> Self:
        return self.model_copy(update={"errands": RouteSamplingConfig(**self.practice.model_dump())})

    def buildings(self, site: Site) -> Buildings:
        from ..maps.city import load_cached_city

        return load_cached_city(site.city, self.town_seed)

    def _get_route_cache(self, site: Site) -> CityRouteCache:
        from ..maps.atlas import get_route_cache

        return get_route_cache(self.buildings(site), load_plugin("planners", self.planner))

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        cache, sampling = self._get_route_cache(site), self.errands
        if sampling.routes:
            numbers = rng.choice(sampling.routes, self.uavs, replace=sampling.routes < self.uavs).tolist()
            plans = [cache.get_cached_route(number, sampling.apart_m) for number in numbers]
        else:
            plans = [cache.sample_route(rng, sampling.apart_m) for _ in range(self.uavs)]
        levels = np.linspace(*site.uavs.altitude_band, 2 * self.uavs + 1)[1::2]  # they may meet in a street
        flat = [plan.route.points for plan in plans]
        routes = tuple(np.insert(points, 2, level, axis=1) for points, level in zip(flat, levels, strict=True))
        starts, goals = (np.array([route[end] for route in routes]) for end in (0, -1))
        solids, headings = cache.draw_solids(plans, rng, sampling.ground_each_m2), rng.uniform(-np.pi, np.pi, self.uavs)
        layout = replace(furnish(site, rng, starts, goals=goals, headings=headings, solids=solids), routes=routes)
        return CityLayout(**vars(layout), tracks=tuple(plan.track for plan in plans))

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        return {"goal": np.zeros((self.uavs, 3)), "shortest_m": np.zeros(self.uavs), "flown_m": np.zeros(self.uavs)}

    def begin(self, state: State, world: int, layout: Layout, rng: np.random.Generator) -> None:
        assert isinstance(layout, CityLayout)
        state.memory["goal"][world] = layout.goals
        for uav, (route, track) in enumerate(zip(layout.routes, layout.tracks, strict=True)):
            state.memory["shortest_m"][world, uav] = compute_norms(np.diff(route, axis=0)).sum()
            self._get_planner(state).begin(world * self.uavs + uav, route[-1], track)

    def _get_planner(self, state: State) -> Guide:
        if "guide" not in state.cache:
            state.cache["guide"] = self._get_route_cache(state.site).guide(math.prod(state.shape))
        return state.cache["guide"]

    def update(self, state: State) -> None:
        state.memory["flown_m"] += compute_norms(state.position - state.position_before) * state.moved

    def retarget(self, state: State) -> None:
        if self.guided:
            waypoints = self._get_planner(state).next(state.position.reshape(-1, 3), state.present.ravel())
            np.copyto(state.goals[..., :2], waypoints.reshape(*state.shape, 2), where=state.present[..., None])

    def aims(self, state: State) -> FloatArray:
        return state.memory["goal"]

    def figures(self, state: State, world: int) -> dict[str, float]:
        """Return the mean ratio of the flown distance, up to the goal itself, to the shortest route's length."""
        arrived, left = state.succeeded[world], compute_norms(self.aims(state)[world] - state.position[world])
        ratios = (state.memory["flown_m"][world] + left) / state.memory["shortest_m"][world]
        return {"route_ratio": float(ratios[arrived].mean()) if arrived.any() else math.nan}

    def get_arrival_criterion(self, site: Site) -> tuple[Literal["box_area", "goal_distance"], float] | None:
        return ("goal_distance", self.arrival_m) if type(self).arrived is City.arrived else None

    @ending(success=True)
    def arrived(self, state: State) -> BoolArray:
        return compute_norms(self.aims(state) - state.position) < self.arrival_m

    @ending(bootstraps=True)
    def timeout(self, state: State) -> BoolArray:
        step_m = min(state.site.uavs.max_speed_mps[:2]) * state.site.step_s
        allowed = np.floor(self.time_factor * state.memory["shortest_m"] / step_m)
        return state.steps >= np.minimum(allowed, state.site.max_steps)

    @reward(1)
    def progress(self, state: State) -> FloatArray:
        """Metres gained towards the waypoint, up to what `cruise_mps` gains."""
        return np.minimum(state.distance_before - state.distance, self.cruise_mps * state.site.step_s)

    @reward(-0.5)
    def speeding(self, state: State) -> FloatArray:
        """Metres flown beyond that."""
        return np.maximum(compute_norms(state.velocity) - self.cruise_mps, 0) * state.site.step_s

    @reward(-0.5)
    def sideslip(self, state: State) -> FloatArray:
        """Metres flown, less those flown forward, where the camera looks."""
        return (compute_norms(state.velocity) - to_heading(state.velocity, state.yaw)[..., 0]) * state.site.step_s

    @reward(-1)
    def proximity(self, state: State) -> FloatArray:
        """Near a wall or a trunk: nothing when the body is `margin_m` from it, and 1 when they touch."""
        return compute_proximity(state, self.margin_m)
