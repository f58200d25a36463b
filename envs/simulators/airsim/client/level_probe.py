"""Locating a scenario in a level: on flat ground, and clear of the level's own geometry.

No call lists a level's geometry, so it is sampled with line-of-sight queries. Positions are NED from the player start.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from .....core.arrays import FloatArray
from .....core.errors import SkysweepError
from ....config.scene_config import Point
from ....scene.scenario import Scenario
from ..config import AirSimConfig
from ..protocol.geodesy import convert_to_geodetic
from ..protocol.poses import to_array
from .api import AirSimClient
from .clock import Clock
from .object_pool import SceneObjectPool
from .rpc import RpcError

_MARGIN_M = 20  # around the bounds, so that the level is also outside a depth camera's usual range
_LINE_SPACING_M, _MAX_LINES_PER_AXIS, _BATCH_SIZE = 2, 128, 16
_MIN_LINE_ALTITUDE_M, _GROUND_TOLERANCE_M, _GROUND_SEARCH_M = 0.5, 0.3, 100
_SEARCH_RINGS, _MIN_SEARCH_STEP_M = 5, 50
_LIFT = np.array([0, 0, -1000.0])


def find_spawns(client: AirSimClient, vehicles: Sequence[str], origin: Point) -> dict[str, FloatArray]:
    """Return each vehicle's spawn point, to which its reported positions are relative, in NED from `origin`.

    The simulation must be paused.
    """
    rows = [(name,) for name in vehicles]
    level_poses, local_poses = (client.call_each(method, rows) for method in ("simGetObjectPose", "simGetVehiclePose"))
    spawns = {}
    for name, level_pose, local_pose in zip(vehicles, level_poses, local_poses, strict=True):
        spawn = to_array(level_pose["position"]) - to_array(local_pose["position"])
        spawns[name] = (spawn if np.isfinite(spawn).all() else client.settings.vehicle(name).position) - origin
    return spawns


def find_origin(
    client: AirSimClient, clock: Clock, config: AirSimConfig, scenario: Scenario, objects: SceneObjectPool
) -> Point:
    """Return the scenario's origin in the level. The simulation must be paused.

    An origin that the config sets is returned unchanged, and any problem with it is added to `objects.advice`.
    """
    probe, is_automatic = LevelProbe(client, scenario), config.find_origin and not any(config.origin)
    north, east, down = config.origin
    try:
        with _move_vehicles_away(client, clock):
            if (ground := probe.find_ground(north, east, down - _MIN_LINE_ALTITUDE_M, is_automatic)) is None:
                objects.warn_once(
                    f"found no ground at airsim.origin={format_origin(config.origin)}; check that setting"
                )
            elif is_automatic:
                if objects.is_level_scene or probe.is_clear((north, east, ground)):
                    return north, east, ground
                return probe.find_clear_origin()
            elif abs(ground - down) > _GROUND_TOLERANCE_M:
                objects.warn_once(
                    f"the ground is at Z={ground:g}; set airsim.origin={format_origin((north, east, ground))}"
                )
            elif not (objects.is_level_scene or probe.is_clear(config.origin)):
                objects.warn_once(
                    f"the level's geometry is within {_MARGIN_M} m of the scenario's bounds at "
                    f"airsim.origin={format_origin(config.origin)}; leave that setting out to search for clear ground"
                )
    except RpcError as error:
        objects.warn_once(f"the level could not be probed ({error}); set airsim.origin to clear ground")
    return config.origin


class LevelProbe:
    def __init__(self, client: AirSimClient, scenario: Scenario) -> None:
        self._client, bounds = client, scenario.bounds
        self._low = np.array([bounds.north[0], bounds.east[0]]) - _MARGIN_M
        self._high = np.array([bounds.north[1], bounds.east[1]]) + _MARGIN_M
        self._ceiling_m = max(bounds.altitude[1], _MIN_LINE_ALTITUDE_M)

    def find_ground(self, north: float, east: float, top: float, is_below_top: bool = True) -> float | None:
        """Return the Z of the first surface below `top`, to 1 cm. Unless `is_below_top`, also search above it."""
        start, free, blocked = (north, east, top), top, top + 2 * _GROUND_SEARCH_M
        if not self._count_hits([(start, (north, east, blocked))]):
            return None if is_below_top else self.find_ground(north, east, top - _GROUND_SEARCH_M)
        if not is_below_top and self._count_hits([(start, (north, east, top + 0.01))]):
            return self.find_ground(north, east, top - _GROUND_SEARCH_M)
        while blocked - free > 0.004:
            middle = (free + blocked) / 2
            free, blocked = (free, middle) if self._count_hits([(start, (north, east, middle))]) else (middle, blocked)
        return round((free + blocked) / 2, 2) + 0.0

    def is_clear(self, origin: Point) -> bool:
        """Return whether the scenario's area at `origin` has flat ground and free airspace."""
        return self._has_free_airspace(origin) and self._has_flat_ground(origin)

    def find_clear_origin(self) -> Point:
        """Return the clear origin nearest to the player start, preferably north of it, behind north-facing cameras."""
        step_m = max(10 * math.ceil((self._high - self._low).max() / 20), _MIN_SEARCH_STEP_M)
        cells = itertools.product(range(-_SEARCH_RINGS, _SEARCH_RINGS + 1), repeat=2)
        fallback = None
        for row, column in sorted(cells, key=lambda cell: math.hypot(*cell) + (abs(cell[1]) - cell[0]) / 2):
            north, east = float(row * step_m), float(column * step_m)
            ground = self.find_ground(north, east, -_GROUND_SEARCH_M)
            if ground is not None and self._has_free_airspace(origin := (north, east, ground)):
                if self._has_flat_ground(origin):
                    return origin
                fallback = fallback or origin
        size = "{:g} x {:g} m".format(*(self._high - self._low))
        hint = f"airsim.origin={format_origin(fallback)} has free airspace" if fallback else "set airsim.origin"
        raise SkysweepError(
            f"the level at {self._client.address} has no flat, clear area of {size} within {_SEARCH_RINGS * step_m} m "
            f"of the player start; {hint}, or set airsim.find_origin=false to fly among the level's objects"
        )

    def _has_flat_ground(self, origin: Point) -> bool:
        """Test that the ground is within tolerance of the origin's height at a 3 x 3 grid of points."""
        points = [np.add(origin, (*point, 0)) for point in itertools.product(*np.linspace(self._low, self._high, 3).T)]
        tolerance = np.array([0, 0, _GROUND_TOLERANCE_M])
        return self._count_hits([(point - tolerance, point + tolerance) for point in points]) == len(points)

    def _has_free_airspace(self, origin: Point) -> bool:
        """Test a grid of horizontal lines just above the ground, and a second grid at heights up to the ceiling."""
        rng, lines = np.random.default_rng(0), []
        for axis in range(2):
            count = min(math.ceil((self._high - self._low)[axis] / _LINE_SPACING_M) + 1, _MAX_LINES_PER_AXIS)
            for coordinate in np.linspace(self._low[axis], self._high[axis], count):
                for altitude in (_MIN_LINE_ALTITUDE_M, rng.uniform(_MIN_LINE_ALTITUDE_M, self._ceiling_m)):
                    ends = np.array([[*self._low, -altitude], [*self._high, -altitude]])
                    ends[:, axis] = coordinate
                    lines.append(ends + origin)
        # In random order, the first batch already finds most obstacles.
        batches = itertools.batched(rng.permutation(np.array(lines)), _BATCH_SIZE, strict=False)
        return not any(map(self._count_hits, batches))

    def _count_hits(self, lines: Sequence[Sequence[Point | FloatArray] | FloatArray]) -> int:
        geo_origin = self._client.settings.OriginGeopoint
        rows = [[convert_to_geodetic(np.array(end, float), geo_origin) for end in line] for line in lines]
        return self._client.call_each("simTestLineOfSightBetweenPoints", rows).count(False)


@contextmanager
def _move_vehicles_away(client: AirSimClient, clock: Clock) -> Iterator[None]:
    """Move the vehicles out of the way, because they block lines of sight too."""
    names = client.vehicles()
    states = dict(zip(names, client.call_each("simGetGroundTruthKinematics", [(name,) for name in names]), strict=True))
    client.teleport({name: to_array(state["position"]) + _LIFT for name, state in states.items()})
    clock.render_frame()
    try:
        yield
    finally:
        client.call_each("simSetKinematics", [(state, True, name) for name, state in states.items()])
        clock.render_frame()


def format_origin(origin: Point) -> str:
    return "[{:g},{:g},{:g}]".format(*origin)
