"""The interface between the control loop and a vehicle."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....envs.config.control_mode import ControlMode
from .bundle import Bundle
from .pilot import ControlOutput, Pilot, Senses

_JUMP_MARGIN_M = 3.0
_MAX_LOW_LEVEL_SPEED_MPS = 50.0


@dataclass(frozen=True)
class MissionUpdate:
    """What the vehicle has received since the last step."""

    goal: FloatArray | None = None
    is_new_episode: bool = False  # the policy's recurrent state must be reset
    is_waiting: bool = False  # no episode is running, or the autopilot accepts no setpoints


@dataclass(frozen=True)
class SensorCapture:
    senses: Senses
    requested_at: float  # by `time.perf_counter`
    received_at: float  # likewise, before any decoding or resizing


class Vehicle(Protocol):
    name: str

    def acquire_control(self) -> None: ...

    def read_clock(self) -> float | None:
        """Return the vehicle's time in seconds, or None until it is known. A simulator's may be fast or paused."""

    def wait_for(self, duration_s: float) -> None:
        """Wait for at most `duration_s` of the vehicle's time, if its clock runs."""

    def poll_mission(self) -> MissionUpdate: ...

    def read_sensors(self, timeout_s: float) -> SensorCapture | None:
        """Return new readings, or None if one is late, stale or invalid."""

    def send_command(self, output: ControlOutput, timeout_s: float) -> None:
        """The vehicle stops if no other command follows within `timeout_s`."""

    def hold_position(self) -> None:
        """Called in each step that has no command."""

    def close(self) -> None:
        """Deliver the pending commands."""


class EpisodeTracker:
    """For a vehicle without episodes of its own: one begins when the position estimate jumps."""

    def __init__(self, bundle: Bundle) -> None:
        self._faces_north = bundle.faces_north
        is_limited = bundle.action.mode == ControlMode.VELOCITY
        self._max_speed_mps = math.hypot(*bundle.site.uavs.max_speed_mps) if is_limited else _MAX_LOW_LEVEL_SPEED_MPS
        self._last_sample: tuple[float, FloatArray] | None = None
        self.held_heading = math.nan  # for an action that does not turn

    def detect_jump(self, time_s: float, position: FloatArray) -> bool:
        (last_s, last_position), self._last_sample = self._last_sample or (time_s, position), (time_s, position)
        if has_jumped := math.dist(last_position, position) > _JUMP_MARGIN_M + self._max_speed_mps * (time_s - last_s):
            self.held_heading = math.nan
        return has_jumped

    def observe_heading(self, heading: float) -> None:
        if math.isnan(self.held_heading):
            self.held_heading = 0.0 if self._faces_north else heading


class ChangeLogger:
    """Logs each message once, until `clear` is called."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._log, self._logged = log, set[str]()

    def __call__(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            self._log(message)

    def clear(self) -> None:
        self._logged.clear()


def require_real_sensors(pilot: Pilot) -> None:
    true_boxes = [name for name, imager in pilot.sensors.cameras.items() if imager.kind == "boxes"]
    for name in (*pilot.bundle.simulated_sensors, *true_boxes):
        raise SkysweepError(
            f"sensors.{name}: only simulation makes this signal, and a vehicle has no source for it; train without "
            "it, or fly the bundle from a program of your own that gives the signal to `Pilot.step`"
        )


def require_supported_mode(bundle: Bundle, interface: str, supported_modes: Collection[ControlMode]) -> None:
    if (mode := bundle.action.mode) not in supported_modes:
        names = ", ".join(supported.name.lower() for supported in sorted(supported_modes))
        raise SkysweepError(f"{interface} does not support {mode.name.lower()} commands; expected one of {names}")
