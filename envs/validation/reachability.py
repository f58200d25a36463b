"""Checks that a collision-free route leads from every start to a position where the UAV arrives."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import FloatArray
from ..config.termination import Outcome
from ..geometry.primitives import CENTRE, HALF
from ..geometry.transforms import compute_norms
from ..layouts.layout import Layout, draw_layout
from ..scene.scenario import Scenario
from .direct_flight import run_direct_flights
from .free_space_grid import FreeSpaceGrid, get_altitude_range
from .obstacle_density import check_obstacle_density

# The cells in a layer, and whether that grid is the fine one, which is tried only where the coarse one finds no route.
_RESOLUTIONS = (50_000, False), (1_000_000, True)


def _get_static_obstacles(layout: Layout) -> FloatArray:
    return layout.solids[max(layout.targets, layout.moving) :]


def _has_valid_routes(scenario: Scenario, layout: Layout) -> bool:
    """Return whether the mission provides routes and the scenario adds no obstacle or zone that could block them."""
    return bool(layout.routes) and not (scenario.obstacles or scenario.scatter or scenario.no_fly_zones)


def find_routes(scenario: Scenario, layout: Layout) -> list[FloatArray | None]:
    """Return each UAV's route, or None where it has none. The list is empty if the mission has no goals."""
    if layout.goals is None or _has_valid_routes(scenario, layout):
        return list(layout.routes)
    for resolution in _RESOLUTIONS:
        routes = FreeSpaceGrid(scenario, _get_static_obstacles(layout), *resolution).find_routes(layout)
        if all(route is not None for route in routes):
            break
    return routes


@dataclass(frozen=True)
class ReachabilityResult:
    episodes: int  # number of layouts checked
    layout: Layout  # the first infeasible layout, otherwise the first layout
    cause: str | None = None  # why that layout is infeasible


def check_routes(
    scenario: Scenario, episode_count: int, on_episode: Callable[[int], object] = lambda total: None
) -> ReachabilityResult:
    """Check `episode_count` sampled layouts and the mission's extreme layouts. Stop at the first infeasible one."""
    check_obstacle_density(scenario)
    floor, ceiling = get_altitude_range(scenario)
    first, corner_layouts = draw_layout(scenario, 0), _make_corner_layouts(scenario)
    if floor > ceiling:
        return ReachabilityResult(0, first, "uavs.altitude_band lies outside bounds.altitude or in the ground; move it")
    if first.goals is None:
        return ReachabilityResult(0, first)
    if not first.routes and (result := _check_goal_altitudes(scenario, episode_count)):
        return result
    grids: dict[tuple[int, bool], FreeSpaceGrid] = {}
    obstacles = _get_static_obstacles(first)
    for count, layout in enumerate(
        itertools.chain((draw_layout(scenario, seed) for seed in range(episode_count)), corner_layouts), 1
    ):
        if not np.array_equal(obstacles, _get_static_obstacles(layout)):
            grids, obstacles = {}, _get_static_obstacles(layout)
        for resolution in _RESOLUTIONS:
            if _has_valid_routes(scenario, layout):
                break
            grids[resolution] = grids.get(resolution) or FreeSpaceGrid(scenario, obstacles, *resolution)
            if (problem := grids[resolution].find_problem(layout)) is None:
                break
        else:
            return ReachabilityResult(count, layout, problem)
        on_episode(episode_count + len(corner_layouts))
    return ReachabilityResult(count, first, _check_step_limit(scenario, first))


def _check_goal_altitudes(scenario: Scenario, episode_count: int) -> ReachabilityResult | None:
    """Find a goal outside the altitude band for which the nearest point inside the band does not count as arrival.

    Only the mission knows its arrival tolerance, so UAVs fly to that point in an otherwise empty scenario.
    """
    if scenario.mission.arrives_by_sight or not any(term.success for term in scenario.mission.endings().values()):
        return None
    band = get_altitude_range(scenario)
    empty = scenario.model_copy(
        update={"obstacles": (), "scatter": (), "no_fly_zones": (), "drift_spread_mps": (0, 0, 0)}
    )

    def measure_offset_m(seed: int) -> float:
        layout = draw_layout(empty, seed)
        assert layout.goals is not None
        return float(np.abs(layout.goals[:, 2] - layout.goals[:, 2].clip(*band)).max())

    offsets_m = {seed: measure_offset_m(seed) for seed in range(episode_count)}
    if not offsets_m[seed := max(offsets_m, key=offsets_m.__getitem__)]:
        return None
    [episode] = run_direct_flights(empty, [seed], gain=min(1, 0.5 / scenario.step_s))
    nearest = np.column_stack([episode.aims[:, :2], episode.aims[:, 2].clip(*band)])
    is_outside = nearest[:, 2] != episode.aims[:, 2]
    has_waited = (episode.outcomes == Outcome.TIMEOUT) & (compute_norms(episode.ends - nearest) < 1)
    if episode.success or not (uavs := np.flatnonzero(is_outside & has_waited)).size:
        return None
    cause = (
        f"{scenario.uav_names[uavs[0]]} cannot arrive at its goal at altitude {episode.aims[uavs[0], 2]:.1f} m from "
        f"within uavs.altitude_band, {band[0]:g} to {band[1]:g} m; move the goal or widen the band"
    )
    return ReachabilityResult(seed + 1, draw_layout(scenario, seed), cause)


def _make_corner_layouts(scenario: Scenario) -> list[Layout]:
    """Without scattered obstacles, which are laid out around the starts and the target."""
    if not scenario.mission.arrives_by_sight:
        return []
    plain, layouts = draw_layout(scenario.model_copy(update={"scatter": ()}), 0), []
    assert scenario.target and scenario.target.centre
    offsets = (
        dict.fromkeys(itertools.product(*((-half, half) for half in spread)))
        for spread in (scenario.uavs.spread, scenario.target.spread)
    )
    for start_offset, target_offset in itertools.product(*offsets):
        solids = plain.solids.copy()
        solids[0, CENTRE:HALF] = np.add(scenario.target.centre, target_offset)
        layouts.append(replace(plain, starts=np.add(scenario.uavs.starts, start_offset), solids=solids))
    return layouts


def _check_step_limit(scenario: Scenario, layout: Layout) -> str | None:
    speeds = [group.scenario.uavs.max_speed_mps for group in scenario.agent_groups for _ in range(group.count)]
    for name, route, max_speed_mps in zip(scenario.uav_names, find_routes(scenario, layout), speeds, strict=True):
        segments = np.abs(np.diff(route, axis=0)) if route is not None else np.zeros((0, 3))
        steps = (segments / max_speed_mps).max(axis=1).sum() / scenario.step_s
        if steps > scenario.max_steps:
            return (
                f"{name} needs about {steps:.0f} steps at full speed, but max_steps is {scenario.max_steps}; raise it"
            )
    return None
