"""The served simulation: its objects, vehicles and clock.

There is no busy loop. Simulated time is derived from the wall clock when a call arrives or a move is due to end.
"""

import asyncio
import itertools
import math
import time
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .....core.arrays import FloatArray
from ....dynamics import columns as col
from ....geometry.primitives import SOLID_COLUMNS
from ....rendering.camera import with_uavs
from ..client.clock import TICK_S
from ..protocol.geodesy import EQUATORIAL_RADIUS_M, convert_to_ned
from ..protocol.poses import FLIP, Struct, make_rotation_matrix, make_vector
from ..protocol.settings_file import SettingsFile, VehicleSection
from . import physics
from .camera_state import create_cameras
from .levels import Level
from .vehicle_state import VehicleState, get_attitude

_HEARTBEAT_S = 1.0
_SCAN_PERIOD_NS = 100_000_000  # of Cosys-AirSim's lidar
# A gimbal with a free axis gets a game tick in each period, but so few per update that a high ClockSpeed is sustained.
_GIMBAL_PERIOD_NS, _MAX_GAME_TICKS = 50_000_000, 20
_ROUGH_FIRST_TICK_S, _ROUGH_SLOWEST, _ROUGH_TRAIL, _ROUGH_EMPTY = 0.3, 0.3, 0.3, 0.05


class CallError(Exception):
    """Returned as the error of a response, like an exception in AirSim's own handlers."""


@dataclass(frozen=True)
class FaultInjectionConfig:
    render_delay_s: float = 0.0  # each image, and each simContinueForTime, takes at least this long
    rough: bool = False  # as on a loaded machine: a late first tick, slow physics, trailing bodies and empty frames
    dropout_rate: float = 0.0  # the fraction of moves whose command drops out briefly
    late_scans: bool = False  # a lidar returns its last complete rotation, as in Cosys-AirSim


class SimulationState:
    def __init__(self, settings: SettingsFile, level: Level, faults: FaultInjectionConfig) -> None:
        self.settings, self.faults, self._objects = settings, faults, dict(level.objects)
        self.look, self.assets, self.static_objects = level.look, level.assets, level.static_objects
        self._player_start = np.array([0, 0, level.start_height_m])
        self.wind = FLIP * settings.Wind.position  # `reset` does not restore it
        self.vehicles: dict[str, VehicleState] = {}
        self.segmentation_ids: dict[str, int] = {}  # those that a call has set
        self.add_vehicles(settings.vehicles)
        self.paused, self._is_hung = False, False
        self._rng = np.random.default_rng(0)

        speed = settings.clock_speed
        self._tick_ns, self._period_s = round(TICK_S * 1e9 * min(speed, 1)), TICK_S / max(speed, 1)
        self._ticks, self._start_ns = 0, time.time_ns()
        self._tick_remainder = 0.0  # fraction of a tick carried over from the last window
        self._timer: asyncio.TimerHandle | None = None
        self._open_window(math.inf)

    def add_vehicles(self, sections: dict[str, VehicleSection]) -> None:
        for name, section in sections.items():
            spawn = np.maximum(self.from_ned(section.position), (-math.inf, -math.inf, 0))
            self.vehicles[name] = VehicleState(name, section, spawn, create_cameras(self.settings, name))
        vehicles = self.vehicles.values()
        self._bodies = np.array([item.body for item in vehicles])
        self._goals = np.array([item.goal for item in vehicles])
        for vehicle, body, goal in zip(vehicles, self._bodies, self._goals, strict=True):
            vehicle.body, vehicle.goal = body, goal
        self._collides = np.array([vehicle.section.EnableCollisions for vehicle in vehicles])
        cameras = [(row, camera) for row, vehicle in enumerate(vehicles) for camera in vehicle.cameras.values()]
        self._gimbals = [(row, camera) for row, camera in cameras if camera.stabilisation]
        self._hits = np.zeros(len(vehicles), np.int64)
        self.rendered_bodies = self._bodies.copy()  # the visible bodies, which follow the physics only while it runs
        self._scans: deque[tuple[int, FloatArray]] = deque(maxlen=2)  # (end time, bodies at mid-scan)

    def start_clock(self) -> None:
        """Call when the server is about to listen."""
        self._open_window(math.inf)
        self._window_started_at += _ROUGH_FIRST_TICK_S if self.faults.rough else -self._period_s
        self.update_physics()

    @property
    def now_ns(self) -> int:
        return self._start_ns + self._ticks * self._tick_ns

    @property
    def objects(self) -> dict[str, FloatArray]:
        """Return the solids by name. Modify them only through `set_object`."""
        return self._objects

    @cached_property
    def solids(self) -> FloatArray:
        return np.array(list(self._objects.values()), float).reshape(-1, SOLID_COLUMNS)

    def set_object(self, name: str, row: FloatArray | None) -> None:
        """Add, replace or remove an object."""
        if row is None:
            del self._objects[name]
        else:
            self._objects[name] = row
        vars(self).pop("solids", None)
        self._bodies[self._bodies[:, 2] > 0, physics.GROUNDED] = 0  # the supporting object may have moved

    def get_rendered_body(self, vehicle: VehicleState) -> FloatArray:
        return self.rendered_bodies[list(self.vehicles).index(vehicle.name)]

    def get_visible_solids(self, viewer: str) -> tuple[list[str], FloatArray]:
        """Return the names and solids of the objects, followed by the vehicles other than `viewer`."""
        others = [name != viewer for name in self.vehicles]
        names = [*self._objects, *itertools.compress(self.vehicles, others)]
        return names, with_uavs(self.solids, self.rendered_bodies[others, :3])

    def get_last_scan(self, vehicle: VehicleState) -> tuple[int, FloatArray]:
        """Return the end time of the lidar's last complete rotation, and the vehicle's body at its midpoint."""
        row, now_ns = list(self.vehicles).index(vehicle.name), self.now_ns
        ended = [(end_ns, bodies[row]) for end_ns, bodies in self._scans if end_ns <= now_ns]
        return ended[-1] if ended else (now_ns, vehicle.body)

    def get_segmentation_id(self, name: str) -> int:
        """Return the id that a call has set, or else the one that AirSim derives from `name`."""
        if name in self.segmentation_ids:
            return self.segmentation_ids[name]
        return (5 + sum(code for code in map(ord, name.lower()) if code >= ord("a"))) % 256

    def to_ned(self, position: FloatArray) -> FloatArray:
        """Convert (north, east, up) from the ground to NED from the player start."""
        return FLIP * (position[:3] - self._player_start) + 0.0

    def from_ned(self, ned: FloatArray) -> FloatArray:
        return FLIP * ned + self._player_start

    def from_geo_point(self, location: Struct) -> FloatArray:
        return self.from_ned(convert_to_ned(location, self.settings.OriginGeopoint))

    def to_geo_point(self, position: FloatArray) -> Struct:
        """Convert on a sphere. AirSim does so too, although it converts in the other direction on the ellipsoid."""
        origin, (north, east, up) = self.settings.OriginGeopoint, (FLIP * self.to_ned(position)).tolist()
        parallel_m = EQUATORIAL_RADIUS_M * math.cos(math.radians(origin.Latitude))
        return {
            "latitude": origin.Latitude + math.degrees(north / EQUATORIAL_RADIUS_M),
            "longitude": origin.Longitude + math.degrees(east / parallel_m),
            "altitude": origin.Altitude + up,
        }

    def should_drop_frame(self) -> bool:
        return self.faults.rough and self._rng.random() < _ROUGH_EMPTY

    def should_drop_move(self) -> bool:
        return bool(self.faults.dropout_rate) and self._rng.random() < self.faults.dropout_rate

    def reset(self) -> None:
        if self._is_hung:
            return
        if self._ticks == 0:
            self._is_hung = True
            raise CallError("Multiple reset() calls detected without call to update()")
        for vehicle in self.vehicles.values():
            vehicle.reset()
        self.rendered_bodies[:] = self._bodies

    def set_paused(self, paused: bool) -> None:
        self._open_window(math.inf)
        self.paused = paused

    def run_for(self, wall_s: float) -> None:
        """Run for `wall_s` seconds of wall-clock time, then pause."""
        self._open_window(wall_s, self._rng.uniform(_ROUGH_SLOWEST, 1) if self.faults.rough else 1)
        self._run_game_tick()

    def _run_game_tick(self) -> None:
        self.rendered_bodies[:] = self._bodies
        for row, camera in self._gimbals:
            camera.update_gimbal(make_rotation_matrix(get_attitude(self._bodies[row])))

    def _open_window(self, wall_s: float, speed_factor: float = 1) -> None:
        self.paused, self._window_started_at, self._first_tick = False, time.monotonic(), self._ticks
        self._window_s, self._speed_factor = wall_s, speed_factor

    def update_physics(self) -> None:
        """Advance the physics to the current wall-clock time."""
        if self.paused:
            return
        elapsed_s = min(time.monotonic() - self._window_started_at, self._window_s)
        self.paused = elapsed_s >= self._window_s
        ticks = elapsed_s * self._speed_factor / self._period_s + self._tick_remainder
        due = self._first_tick + math.floor(ticks + 1e-3)
        if self.paused:  # so that windows shorter than a tick add up
            self._tick_remainder = ticks - (due - self._first_tick)
        if self._is_hung or due <= self._ticks:
            return
        has_free_axis = any(camera.has_free_axis for _, camera in self._gimbals)
        max_ticks = (
            max(_GIMBAL_PERIOD_NS / self._tick_ns, (due - self._ticks) / _MAX_GAME_TICKS) if has_free_axis else math.inf
        )
        while self._ticks < due:
            middle_ns = (self.now_ns // _SCAN_PERIOD_NS + 1) * _SCAN_PERIOD_NS if self.faults.late_scans else math.inf
            to_event = min(self._count_ticks_to_event(), (middle_ns - self.now_ns) / self._tick_ns, max_ticks)
            self._advance_ticks(math.ceil(min(max(to_event, 1), due - self._ticks)))
            if self.now_ns >= middle_ns:
                self._scans.append((self.now_ns + _SCAN_PERIOD_NS // 2, self._bodies.copy()))
            if has_free_axis or self._ticks >= due:
                self._run_game_tick()
        if self.faults.rough and self._window_s < math.inf:
            trail_s = _ROUGH_TRAIL * (due - self._first_tick) * self._tick_ns / 1e9
            self.rendered_bodies[:, :3] -= trail_s * self._bodies[:, col.VELOCITY : col.VELOCITY + 3]

    def schedule_update(self) -> None:
        """Set the timer for the next event. Call after any change to a pending move or the pause state."""
        if self._timer:
            self._timer.cancel()
        if not self.paused and not self._is_hung:
            wait_s = min(self._count_ticks_to_event() * self._period_s / self._speed_factor, _HEARTBEAT_S)
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._handle_timer)

    def _handle_timer(self) -> None:
        self.update_physics()
        self.schedule_update()

    def _count_ticks_to_event(self) -> float:
        now_ns = self.now_ns
        return (min(vehicle.get_next_event_ns(now_ns) for vehicle in self.vehicles.values()) - now_ns) / self._tick_ns

    def _advance_ticks(self, ticks: int) -> None:
        self._ticks += ticks
        is_moving = self._goals[:, physics.POWERED].any() or not self._bodies[:, physics.GROUNDED].all()
        if is_moving and not self.settings.has_external_physics:
            seconds = ticks * self._tick_ns / 1e9
            arguments = self._goals, self._collides, self.solids, self.wind, seconds, self._hits
            physics.step_bodies(self._bodies, physics.PARAMETERS, *arguments)
            for vehicle, hit in zip(self.vehicles.values(), self._hits.tolist(), strict=True):
                if hit != physics.NOTHING:
                    self._record_collision(vehicle, hit)
        for vehicle in self.vehicles.values():
            vehicle.update_goal(self.now_ns)

    def _record_collision(self, vehicle: VehicleState, hit: int) -> None:
        position = make_vector(vehicle.to_local(vehicle.body[:3]))
        if hit == physics.GROUND:
            name = "Ground"
        else:
            name = list(self._objects)[hit] if hit >= 0 else list(self.vehicles)[physics.TEAMMATE - hit]
        vehicle.collision = vehicle.collision | {
            "has_collided": True,
            "time_stamp": self.now_ns,
            "normal": make_vector((0, 0, -1 if hit == physics.GROUND else 0)),
            "impact_point": position,
            "position": position,
            "object_name": name,
            "object_id": 0,
        }
