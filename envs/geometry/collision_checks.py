"""No-fly zones, bounds and separation, checked along each path segment so that no UAV tunnels between steps."""

import math

import numpy as np

from ...core.arrays import NUMPY, Array, Backend, BoolArray, FloatArray, IntArray
from ...core.jit import inlined, kernel, unmanaged
from ...core.launch import GridKernel, make_contiguous
from ..config.scene_config import Site
from ..config.termination import Outcome
from .neighbours import sort_for_sweep

_ZONE, _COLLISION, _BOUNDS = int(Outcome.ZONE), int(Outcome.COLLISION), int(Outcome.BOUNDS)


class CollisionChecker:
    def __init__(self, scenario: Site, backend: Backend = NUMPY) -> None:
        zones = [(*zone.at, zone.radius, zone.top_radius, zone.height) for zone in scenario.no_fly_zones]
        self._backend = backend
        self._zones = backend.from_numpy(np.array(zones, float).reshape(-1, 5))
        self._bounds = backend.from_numpy(np.array([span for _, span in scenario.bounds], float))
        self._separation = float(scenario.uavs.min_separation)

    def __call__(self, path: Array, contact: Array, moved: Array, fraction: Array | None = None) -> Array:
        """Return each UAV's Outcome (worlds, uavs) as far as hazards decide it, and FLYING where it met none.

        `fraction` (worlds, uavs) is updated in place. Where `contact` is set, it holds the fraction of `path` at that
        contact on entry. For each UAV that `moved`, it then holds the fraction at the returned hazard, or 1.
        """
        shape, path, moved = tuple(moved.shape), make_contiguous(path), make_contiguous(moved)
        outcome, encounters = self._backend.make_zeros(shape, np.int8), self._backend.make_zeros(shape) + math.inf
        fraction = self._backend.make_zeros(shape) if fraction is None else fraction
        if shape[1] > 1:
            _find_encounters(shape, path, moved, self._separation, encounters)
        _classify_hazards(shape, path, contact, moved, encounters, self._zones, self._bounds, outcome, fraction)
        return outcome


@inlined
def _find_first_negative(a: float, b: float, c: float, first: float, last: float) -> float:
    """Return the s from `first` to `last` at which a s^2 + 2 b s + c first becomes negative, or infinity."""
    value, slope = (a * first + 2 * b) * first + c, a * first + b
    if value < 0:
        return first
    discriminant = slope * slope - a * value
    denominator = math.sqrt(discriminant) - slope if discriminant > 0 else 0.0
    return first + value / denominator if value < denominator * (last - first) else math.inf


@unmanaged
def _find_zone_entry(path: FloatArray, segment: int, zones: FloatArray, row: int) -> float:
    """Return the fraction of a segment at which it enters a truncated cone, or infinity."""
    north, east, up = path[segment, 0] - zones[row, 0], path[segment, 1] - zones[row, 1], path[segment, 2]
    dn, de = path[segment + 1, 0] - path[segment, 0], path[segment + 1, 1] - path[segment, 1]
    du, height = path[segment + 1, 2] - up, zones[row, 4]
    if min(up, up + du) > height:
        return math.inf
    first = (height - up) / du if up > height else 0.0
    last = (height - up) / du if up + du > height else 1.0
    slope = (zones[row, 3] - zones[row, 2]) / height
    radius, dr = zones[row, 2] + slope * up, slope * du
    a, b = dn * dn + de * de - dr * dr, north * dn + east * de - radius * dr
    return _find_first_negative(a, b, north * north + east * east - radius * radius, first, last)


@unmanaged
def _find_bounds_exit(path: FloatArray, segment: int, bounds: FloatArray) -> float:
    """Return the fraction of a segment at which it leaves `bounds`, or infinity if it ends inside them."""
    fraction = math.inf
    for axis in range(3):
        start, end = path[segment, axis], path[segment + 1, axis]
        if not bounds[axis, 0] <= end <= bounds[axis, 1]:
            limit = bounds[axis, 0] if end < bounds[axis, 0] else bounds[axis, 1]
            started_inside = bounds[axis, 0] <= start <= bounds[axis, 1]
            fraction = min((limit - start) / (end - start) if started_inside and end == end else 0.0, fraction)
    return fraction


@unmanaged
def _find_encounter(paths: FloatArray, uav: int, other: int, separation: float) -> float:
    """Return the time, in segments, at which two UAVs first come within `separation`, or infinity."""
    for segment in range(paths.shape[1] - 1):
        a = b = c = 0.0
        for axis in range(3):
            offset = paths[uav, segment, axis] - paths[other, segment, axis]
            change = paths[uav, segment + 1, axis] - paths[other, segment + 1, axis] - offset
            a, b, c = a + change * change, b + offset * change, c + offset * offset
        fraction = _find_first_negative(a, b, c - separation * separation, 0.0, 1.0)
        if fraction < math.inf:
            return segment + fraction
    return math.inf


@GridKernel
def _find_encounters(
    world: int, uav: int, paths: FloatArray, moved: BoolArray, separation: float, encounters: FloatArray
) -> None:
    if moved[world, uav]:
        first = math.inf
        for other in range(moved.shape[1]):
            if other != uav and moved[world, other]:
                first = min(first, _find_encounter(paths[world], uav, other, separation))
        encounters[world, uav] = first


@_find_encounters.override_on_cpu
@kernel
def _sweep_encounters(all_paths: FloatArray, moved: BoolArray, separation: float, encounters: FloatArray) -> None:
    for world in range(len(moved)):
        paths, travel = all_paths[world], 0.0
        order, axis = sort_for_sweep(paths[:, 0], moved[world])
        for uav in order:
            for point in range(paths.shape[1]):
                travel = max(travel, abs(paths[uav, point, axis] - paths[uav, 0, axis]))
        for rank in range(len(order)):
            uav = order[rank]
            for other_rank in range(rank + 1, len(order)):
                other = order[other_rank]
                if paths[other, 0, axis] - paths[uav, 0, axis] > separation + 2 * travel:
                    break
                time = _find_encounter(paths, uav, other, separation)
                encounters[world, uav] = min(encounters[world, uav], time)
                encounters[world, other] = min(encounters[world, other], time)


@unmanaged
def _find_first_hazard(path: FloatArray, encounter: float, zones: FloatArray, bounds: FloatArray) -> tuple[int, float]:
    """Return the outcome and its time in segments. Within one segment, zones precede teammates and bounds."""
    for segment in range(len(path) - 1):
        fraction = math.inf
        for row in range(len(zones)):
            fraction = min(fraction, _find_zone_entry(path, segment, zones, row))
        if fraction < math.inf:
            return _ZONE, segment + fraction
        if encounter <= segment + 1:
            return _COLLISION, encounter + 0.0
        fraction = _find_bounds_exit(path, segment, bounds)
        if fraction < math.inf:
            return _BOUNDS, segment + fraction
    return 0, len(path) - 1.0


@GridKernel
def _classify_hazards(
    world: int,
    uav: int,
    paths: FloatArray,
    contact: BoolArray,
    moved: BoolArray,
    encounters: FloatArray,
    zones: FloatArray,
    bounds: FloatArray,
    outcomes: IntArray,
    fractions: FloatArray,
) -> None:
    if moved[world, uav]:
        outcome, time = _find_first_hazard(paths[world, uav], encounters[world, uav], zones, bounds)
        fraction = time / (paths.shape[2] - 1)
        # The ground is usually the lower bound too, and a UAV's body reaches it first.
        if contact[world, uav] and outcome != _ZONE:
            outcome, fraction = _COLLISION, min(fractions[world, uav], fraction if outcome == _COLLISION else 1.0)
        outcomes[world, uav], fractions[world, uav] = outcome, fraction
