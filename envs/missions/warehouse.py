"""One UAV flies between two random points inside a 3D model."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from ...core.arrays import FloatArray
from ...core.errors import SkysweepError
from ..config.scene_config import Site
from ..geometry.transforms import compute_norms
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish
from ..state import State
from .goal import Goal
from .terms import reward

if TYPE_CHECKING:  # these need Numba and Embree, which the onboard loop lacks
    from ..meshes.route_grid import RouteGrid
    from ..meshes.scene_mesh import SceneMesh

_ENDPOINT_MARGIN_M = 0.2  # between the UAV's body and the mesh, at the start and the goal
_MAX_ROUTE_FRACTION = 0.75  # of the distance that the UAV can fly at full speed within `max_steps`
_MAX_GOAL_DRAWS, _START_CANDIDATES, _TRAINING_GOAL_COUNT = 200, 32, 300


class Warehouse(Goal):
    """The start and the goal are free points within the mesh's footprint, the bounds and the altitude band. A route
    joins them, and the mesh blocks the straight line between them."""

    distance_m: PositiveFloat = 8
    """The minimum distance between the start and the goal."""
    arrival_m: PositiveFloat = 0.75
    """The UAV has arrived within this distance of its goal."""
    random_heading: bool = True
    """Otherwise the UAV starts facing north."""
    margin_m: PositiveFloat = 0.3
    """The `proximity` term begins at this distance from the mesh."""
    goal_count: int | None = Field(None, ge=1, le=_TRAINING_GOAL_COUNT)
    """Limits the goals to this many grid cells, since each needs a route search. By default 300 in training only."""

    def check(self, site: Any) -> None:
        if not site.mesh:
            raise ValueError("mesh: is missing; the `warehouse` mission needs a 3D model")
        unsupported = {name: getattr(site, name) for name in ("obstacles", "scatter", "no_fly_zones")}
        unsupported |= {"uavs.starts": site.uavs.starts, "uavs.spread": any(site.uavs.spread), "groups": site.groups}
        for name in ("goals", "spread", "uavs", "altitude_m"):
            unsupported[f"mission.{name}"] = getattr(self, name) != Goal.model_fields[name].default
        if name := next((name for name, value in unsupported.items() if value), ""):
            raise ValueError(
                f"{name}: the `warehouse` mission routes one UAV in the mesh alone; use the `goal` mission"
            )

    def for_training(self) -> Self:
        return self.model_copy(update={"goal_count": self.goal_count or _TRAINING_GOAL_COUNT})

    def draw(self, site: Any, rng: np.random.Generator) -> Layout:
        mesh, grid = site.load_mesh(), _get_grid(site)
        min_clearance_m = site.vehicle.radius_m + _ENDPOINT_MARGIN_M

        def draw_points(nodes: NDArray[Any]) -> tuple[FloatArray, NDArray[Any]]:
            offsets = rng.uniform(-0.49, 0.49, (len(nodes), 3)) * grid.spacing
            points = (grid.points[nodes] + offsets).clip(grid.low, grid.high)
            is_free = mesh.compute_clearance(points, min_clearance_m) >= min_clearance_m
            return points, is_free & ~mesh.is_blocked(grid.points[nodes], points)

        for _ in range(_MAX_GOAL_DRAWS if len(grid.points) else 0):
            node_rng = np.random.default_rng(rng.integers(self.goal_count)) if self.goal_count else rng
            goal_node = int(node_rng.integers(len(grid.points)))
            goals, is_goal_free = draw_points(np.array([goal_node]))
            if not is_goal_free[0]:
                continue
            nodes = rng.choice(np.flatnonzero(np.isfinite(grid.search(goal_node)[0])), _START_CANDIDATES)
            starts, is_valid = draw_points(nodes)
            is_valid &= (compute_norms(starts - goals) >= self.distance_m) & mesh.is_blocked(starts, goals)
            if is_valid.any():
                start, route = starts[[is_valid.argmax()]], grid.trace_route(nodes[is_valid.argmax()], goal_node)
                headings = rng.uniform(-np.pi, np.pi, 1) if self.random_heading else None
                layout = furnish(site, rng, start, goals=goals, headings=headings)
                return replace(layout, routes=(np.concatenate([start, route, goals]),))
        raise SkysweepError(
            f"{site.mesh}: found no two free points {self.distance_m:g} m apart in uavs.altitude_band with a route "
            "but no straight line between them; check scenario.mesh_options, the band and mission.distance_m"
        )

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        return {"goal_node": np.zeros((), np.int64), "detour": np.zeros(1), "detour_before": np.zeros(1)}

    def begin(self, state: State, world: int, layout: Layout, rng: np.random.Generator) -> None:
        assert layout.goals is not None
        grid, memory = _get_cached_grid(state), state.memory
        memory["goal_node"][world] = grid.find_node(layout.goals[0])
        memory["detour"][world] = grid.interpolate_detours(memory["goal_node"][[world]], layout.starts)

    def update(self, state: State) -> None:
        memory = state.memory
        memory["detour_before"][...] = memory["detour"]
        detours = _get_cached_grid(state).interpolate_detours(memory["goal_node"], state.position[:, 0])[:, None]
        np.copyto(memory["detour"], detours, where=np.isfinite(detours))

    def truth(self, state: State) -> FloatArray:
        grid = _get_cached_grid(state)
        position = (state.position - (grid.low + grid.high) / 2) * 4 / np.maximum(grid.high - grid.low, 1)
        extras = np.stack([state.distance, state.memory["detour"]], axis=-1) / self.distance_m
        return np.concatenate([position, super().truth(state)[..., 3:], extras], axis=-1, dtype=np.float32)

    @reward(1)
    def progress(self, state: State) -> FloatArray:
        """Metres gained along the shortest route to the goal."""
        return state.distance_before - state.distance + state.memory["detour_before"] - state.memory["detour"]


def _get_cached_grid(state: State) -> RouteGrid:
    if "route_grid" not in state.cache:
        state.cache["route_grid"] = _get_grid(state.site)
    return state.cache["route_grid"]


def _get_grid(site: Any) -> RouteGrid:
    (floor, ceiling), (lowest, highest) = site.uavs.altitude_band, site.bounds.altitude
    altitudes = max(floor, lowest, site.vehicle.radius_m + _ENDPOINT_MARGIN_M), min(ceiling, highest)
    spans = site.bounds.north, site.bounds.east, altitudes
    max_route_m = _MAX_ROUTE_FRACTION * site.max_steps * site.step_s * min(site.uavs.max_speed_mps[:2])
    return _build_grid(site.load_mesh(), spans, site.vehicle.radius_m, max_route_m)


@lru_cache(maxsize=2)
def _build_grid(
    mesh: SceneMesh, spans: tuple[tuple[float, float], ...], radius_m: float, max_route_m: float
) -> RouteGrid:
    from ..meshes.route_grid import RouteGrid

    low, high = np.array(spans, float).T
    low[:2], high[:2] = np.maximum(low, mesh.bounds[0])[:2], np.minimum(high, mesh.bounds[1])[:2]
    if (low > high).any():
        raise SkysweepError(
            f"scenario.mesh: expected a model within the bounds and uavs.altitude_band, got one from "
            f"{mesh.bounds[0].round(1).tolist()} to {mesh.bounds[1].round(1).tolist()}; "
            "set scenario.mesh_options.offset_m"
        )
    return RouteGrid(mesh, low, high, radius_m, max_route_m)
