"""A 3D occupancy grid of the permitted airspace, with connectivity queries and shortest paths."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.jit import kernel
from ..geometry.bounding_boxes import to_box_values
from ..geometry.primitives import BOX, CENTRE, HALF, SHAPE, SPHERE, YAW, split_tilted, to_upright_bounds
from ..layouts.layout import Layout
from ..rendering.camera import Camera
from ..scene.scenario import Scenario

_LAYERS, _FINE_LAYERS = 7, 21
_VIEWPOINTS = np.random.default_rng(0).random((3, 2000))  # tried for each target, as shares of the space before it
_NEIGHBOURS = np.ones((3, 3, 3), bool)


class FreeSpaceGrid:
    """The bounds and the altitude band as (north, east, up) cells. A cell is free only if all of it is safe."""

    def __init__(self, scenario: Scenario, obstacles: FloatArray, cells: int, is_fine: bool = False) -> None:
        """A fine grid also has more layers if an obstacle is raised, since the opening below it can be low."""
        self._scenario = scenario
        bounds, (floor, ceiling) = scenario.bounds, get_altitude_range(scenario)
        self._low = np.array([bounds.north[0], bounds.east[0], floor])
        extent = np.maximum(np.array([bounds.north[1], bounds.east[1], ceiling]) - self._low, 1e-6)
        cell_counts = np.clip(np.ceil(extent[:2] / math.sqrt(extent[0] * extent[1] / cells)), 1, cells)
        has_raised_obstacle = (obstacles[:, CENTRE + 2] - obstacles[:, HALF + 2] > floor).any()
        layer_count = _FINE_LAYERS if is_fine and has_raised_obstacle else _LAYERS
        self._free = np.ones((*cell_counts.astype(int), layer_count), bool)
        self._side = extent / self._free.shape
        self.cell_m = float(self._side[:2].max())
        self._mark_obstacles(obstacles)
        if mesh := scenario.load_mesh():
            limit_m = scenario.vehicle.radius_m + float(np.linalg.norm(self._side)) / 2
            centres = self._get_centres(np.argwhere(self._free))
            self._free[self._free.copy()] = mesh.compute_clearance(centres, limit_m) >= limit_m
        self._regions = ndimage.label(self._free, _NEIGHBOURS)[0]

    def _mark_obstacles(self, obstacles: FloatArray) -> None:
        """Mark each zone's and obstacle's widest cross-section within each layer as occupied."""
        obstacles = to_upright_bounds(split_tilted(obstacles, float(self._side.max())))
        rows = [(*zone.at, zone.radius, zone.top_radius, zone.height) for zone in self._scenario.no_fly_zones]
        zones, halves = np.array(rows).reshape(-1, 5), obstacles[:, HALF : HALF + 3] + self._scenario.vehicle.radius_m
        foot, top, height = zones[:, 2:3], zones[:, 3:4], zones[:, 4:5]
        centres = (np.vstack([zones[:, :2], obstacles[:, CENTRE : CENTRE + 2]]) - self._low[:2]) / self._side[:2]
        is_round = np.append(np.ones(len(zones), bool), obstacles[:, SHAPE] != BOX)
        for layer in range(self._free.shape[2]):
            span = self._low[2] + self._side[2] * np.array([layer, layer + 1])
            radii = (foot + (top - foot) * np.minimum(span / height, 1)).max(axis=1, keepdims=True) * (
                span[0] <= height
            )
            off_centre = abs(obstacles[:, CENTRE + 2] - obstacles[:, CENTRE + 2].clip(*span)) / halves[:, 2]
            fraction = np.where(obstacles[:, SHAPE] == SPHERE, np.sqrt((1 - off_centre**2).clip(0)), off_centre < 1)
            sections = np.vstack([radii.repeat(2, axis=1), halves[:, :2] * fraction[:, None]])
            upright = np.append(np.zeros(len(zones)), obstacles[:, YAW]) == 0
            _mark_upright(self._free, layer, centres, sections / self._side[:2] * upright[:, None], is_round)
            is_rotated = obstacles[:, YAW] != 0
            positions = obstacles[is_rotated, CENTRE : CENTRE + 2] - self._low[:2]
            _mark_rotated(self._free, layer, self._side, positions, sections[~upright], obstacles[is_rotated, YAW])

    def _get_centres(self, cells: IntArray) -> FloatArray:
        return self._low + (cells + 0.5) * self._side

    def _find_cell(self, start: FloatArray) -> IntArray:
        """Return the nearest free cell in the 3x3x3 neighbourhood: a safe point can share its cell with an obstacle."""
        cell = np.clip((start - self._low) // self._side, 0, np.array(self._free.shape) - 1).astype(int)
        corner = np.maximum(cell - 1, 0)
        candidates = corner + np.argwhere(self._free[*map(slice, corner, cell + 2, strict=False)])
        return (
            candidates[np.linalg.norm(self._get_centres(candidates) - start, axis=1).argmin()]
            if len(candidates)
            else cell
        )

    def iter_arrival_cells(self, solids: FloatArray) -> Iterator[IntArray]:
        """Yield a sample of the free cells from which the target's true box covers `arrival_area`."""
        target, fov_deg = self._scenario.target, self._scenario.uavs.camera.fov_deg
        assert target
        radius, slope = math.hypot(*target.size) / 2, math.tan(math.radians(fov_deg / 2))
        ahead = (
            target.size[0] / 2
            + self._scenario.vehicle.radius_m
            + _VIEWPOINTS[0] * radius / slope / math.sqrt(target.arrival_area)
        )
        aside = (2 * _VIEWPOINTS[1] - 1) * (ahead * slope + radius)
        positions = (solids[0, CENTRE : CENTRE + 2] - np.stack([ahead, aside], axis=1) - self._low[:2]) // self._side[
            :2
        ]
        cells = np.column_stack([positions, _VIEWPOINTS[2] * self._free.shape[2]]).astype(int)
        cells = cells[((cells >= 0) & (cells < self._free.shape)).all(axis=1)]
        for cell in cells[self._free[*cells.T]]:
            if to_box_values(Camera(self._get_centres(cell), 1, 1, fov_deg).box(solids))[4] > target.arrival_area:
                yield cell

    def find_problem(self, layout: Layout) -> str | None:
        """Return why some UAV cannot arrive in `layout`, or None."""
        regions = [self._regions[*self._find_cell(start)] for start in layout.starts]
        if not self._scenario.mission.arrives_by_sight:
            assert layout.goals is not None
            ends = [self._regions[*self._find_cell(goal)] for goal in layout.goals]
            blocked_uavs = [uav for uav, region in enumerate(regions) if not region or region != ends[uav]]
            return (
                self._describe_blocked_route(
                    layout, blocked_uavs[0], f"its goal at {_format_point(layout.goals[blocked_uavs[0]])}"
                )
                if blocked_uavs
                else None
            )
        reached = set()
        for cell in self.iter_arrival_cells(layout.solids):
            reached.add(self._regions[*cell])
            if reached.issuperset(regions):
                return None
        if not reached:
            return (
                f"a target at {_format_point(layout.target)} covers arrival_area from nowhere in the bounds and the "
                "altitude band (cameras face north); move or enlarge it, clear the view, or lower target.arrival_area"
            )
        uav = next(uav for uav, region in enumerate(regions) if region not in reached)
        return self._describe_blocked_route(layout, uav, f"a target at {_format_point(layout.target)}")

    def _describe_blocked_route(self, layout: Layout, uav: int, end: str) -> str:
        return (
            f"{self._scenario.uav_names[uav]} has no route from {_format_point(layout.starts[uav])} to {end} "
            f"within the altitude band; "
            f"open a gap wider than {2 * (self.cell_m + self._scenario.vehicle.radius_m):.1f} m"
        )

    def find_routes(self, layout: Layout) -> list[FloatArray | None]:
        """Return each UAV's route to its arrival as waypoints (points, 3), or None where it has none."""
        if not self._scenario.mission.arrives_by_sight:
            assert layout.goals is not None
            return [self._find_route(goal, start) for start, goal in zip(layout.starts, layout.goals, strict=True)]
        goals = np.array(list(self.iter_arrival_cells(layout.solids)), np.int64).reshape(-1, 3)
        ahead, aside, _ = np.abs(layout.target - self._get_centres(goals)).T
        distances = np.where(self._free, -1, -2).astype(np.int32)
        _fill_distances(distances, goals[aside < ahead / 4])  # where it can, a route ends facing the target
        _fill_distances(distances, goals[distances[*goals.T] == -1])
        cells = [self._find_cell(start) for start in layout.starts]
        return [self._simplify_path(_trace_path(distances, cell)) if distances[*cell] >= 0 else None for cell in cells]

    def _find_route(self, goal: FloatArray, start: FloatArray) -> FloatArray | None:
        first, last = self._find_cell(start), self._find_cell(goal)
        if self._is_clear(first, last):
            return self._get_centres(np.array([first, last]))
        distances = np.where(self._free, -1, -2).astype(np.int32)
        _fill_distances(distances, last[None][distances[*last, None] == -1])
        return self._simplify_path(_trace_path(distances, first)) if distances[*first] >= 0 else None

    def _is_clear(self, first: IntArray, last: IntArray) -> bool:
        line = np.linspace(first, last, 2 * np.abs(last - first).max() + 1)
        return bool(self._free[*np.rint(line).astype(int).T].all())

    def _simplify_path(self, cells: IntArray) -> FloatArray:
        corners = [0]
        for index in range(2, len(cells)):
            if not self._is_clear(cells[corners[-1]], cells[index]):
                corners.append(index - 1)
        return self._get_centres(cells[[*corners, -1]])


@kernel
def _mark_upright(free: BoolArray, layer: int, centres: FloatArray, halves: FloatArray, is_round: BoolArray) -> None:
    """Clear the cells that each rectangle or ellipse touches. Lengths are in cells."""
    for row in range(len(centres)):
        north, east, half_depth, half_width = centres[row, 0], centres[row, 1], halves[row, 0], halves[row, 1]
        if half_depth > 0:
            for n in range(int(max(north - half_depth, 0)), int(min(north + half_depth + 1, free.shape[0]))):
                reach = half_width * math.sqrt(
                    max(1 - is_round[row] * (max(abs(n + 0.5 - north) - 0.5, 0) / half_depth) ** 2, 0)
                )
                for e in range(int(max(east - reach, 0)), int(min(east + reach + 1, free.shape[1]))):
                    free[n, e, layer] = False


@kernel
def _mark_rotated(
    free: BoolArray, layer: int, side: FloatArray, centres: FloatArray, halves: FloatArray, yaws: FloatArray
) -> None:
    """Clear the cells that each rotated rectangle can touch. Lengths are in metres."""
    margin = math.hypot(side[0], side[1]) / 2
    for row in range(len(centres)):
        north, east, half_depth, half_width = (
            centres[row, 0],
            centres[row, 1],
            halves[row, 0] + margin,
            halves[row, 1] + margin,
        )
        cos, sin, reach = (
            math.cos(yaws[row]),
            math.sin(yaws[row]),
            math.hypot(half_depth, half_width) * (halves[row, 0] > 0),
        )
        for n in range(int(max((north - reach) / side[0], 0)), int(min((north + reach) / side[0] + 1, free.shape[0]))):
            for e in range(
                int(max((east - reach) / side[1], 0)), int(min((east + reach) / side[1] + 1, free.shape[1]))
            ):
                dn, de = (n + 0.5) * side[0] - north, (e + 0.5) * side[1] - east
                if reach and abs(cos * dn + sin * de) <= half_depth and abs(cos * de - sin * dn) <= half_width:
                    free[n, e, layer] = False


@kernel
def _fill_distances(distances: IntArray, goals: IntArray) -> None:
    """Breadth-first search: replace each -1 that is connected to a goal with its distance in cells."""
    queue, head, tail = np.empty((distances.size + len(goals), 3), np.int32), 0, len(goals)
    for row in range(tail):
        distances[goals[row, 0], goals[row, 1], goals[row, 2]] = 0
        queue[row, 0], queue[row, 1], queue[row, 2] = goals[row, 0], goals[row, 1], goals[row, 2]
    while head < tail:
        north, east, up = queue[head, 0], queue[head, 1], queue[head, 2]
        head += 1
        for n in range(max(north - 1, 0), min(north + 2, distances.shape[0])):
            for e in range(max(east - 1, 0), min(east + 2, distances.shape[1])):
                for u in range(max(up - 1, 0), min(up + 2, distances.shape[2])):
                    if distances[n, e, u] == -1:
                        distances[n, e, u] = distances[north, east, up] + 1
                        queue[tail, 0], queue[tail, 1], queue[tail, 2] = n, e, u
                        tail += 1


def _trace_path(distances: IntArray, cell: IntArray) -> IntArray:
    cells = [cell]
    for distance in reversed(range(distances[*cell])):
        corner = np.maximum(cells[-1] - 1, 0)
        closer = corner + np.argwhere(distances[*map(slice, corner, cells[-1] + 2, strict=False)] == distance)
        cells.append(closer[np.abs(closer - cells[-1]).sum(axis=1).argmin()])
    return np.array(cells)


def get_altitude_range(scenario: Scenario) -> tuple[float, float]:
    (floor, ceiling), (lowest, highest) = scenario.uavs.altitude_band, scenario.bounds.altitude
    return max(floor, lowest, scenario.vehicle.radius_m), min(ceiling, highest)


def _format_point(point: FloatArray) -> str:
    return "[{:.1f}, {:.1f}, {:.1f}]".format(*point)
