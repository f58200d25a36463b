"""The control loop: one command or one hold per step of the vehicle's clock."""

import math
import time
from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np

from ....core.arrays import FloatArray
from .pilot import Pilot
from .vehicle import Vehicle

_COMMAND_TIMEOUT_STEPS = 2  # so that the UAV holds its position if the loop dies
_TOLERANCE_STEPS = 0.02  # a step starts this early, which saves another clock read


class LoopState(StrEnum):
    FLYING = "flying"
    ARRIVED = "holding: at the target"
    NO_READINGS = "holding: no valid readings"
    INVALID_OUTPUT = "holding: a reading or the command is not finite, or the map has no path to the goal"
    NO_GOAL = "holding: no goal"
    WAITING = "holding: waiting for an episode or for control"
    OUTSIDE = "holding: outside the boundary"


class ControlLoop:
    def __init__(
        self,
        pilot: Pilot,
        vehicle: Vehicle,
        on_change: Callable[[LoopState], object],
        goal: FloatArray | None = None,
        boundary: FloatArray | None = None,
    ) -> None:
        """`goal` applies until the vehicle reports another. `boundary` (3, 2) limits north, east and altitude."""
        self._boundary = boundary
        self._pilot, self._vehicle, self._on_change, self._goal = pilot, vehicle, on_change, goal
        self._step_s = pilot.bundle.step_s
        self._state: LoopState | None = None
        self._stopping = False
        self._steps: Counter[LoopState] = Counter()
        self._arrivals = self._skipped = 0
        self._latencies, self._captures = array("f"), array("f")

    def run(self, steps: float = math.inf, until_arrival: bool = False) -> None:
        """Fly until `stop` is called or a limit is reached, and leave the UAV holding its position."""
        self._vehicle.acquire_control()
        due_s = None
        while self._steps.total() < steps and not (until_arrival and self._arrivals):
            if (now_s := self._wait_until(due_s)) is None:
                break
            due_s = now_s if due_s is None else due_s
            missed = math.floor((now_s - due_s) / self._step_s + _TOLERANCE_STEPS)  # negative if the clock was set back
            self._skipped += max(missed, 0)
            due_s += (missed + 1) * self._step_s
            if (state := self._step()) is not LoopState.FLYING:
                self._vehicle.hold_position()
            self._record_state(state)
        self._vehicle.hold_position()
        self._vehicle.close()

    def stop(self) -> None:
        """End `run`. It takes no lock, so a signal handler may call it."""
        self._stopping = True

    def count_steps(self, state: LoopState) -> int:
        return self._steps[state]

    def report(self) -> dict[str, Any]:
        steps = self._steps.total()
        return {
            "vehicle": self._vehicle.name,
            "steps": steps,
            "skipped_steps": self._skipped,
            "rate_hz": steps / max(steps + self._skipped, 1) / self._step_s,
            "steps_without_frame": self._steps[LoopState.NO_READINGS],
            "arrivals": self._arrivals,
            "latency_ms": _compute_percentiles_ms(self._latencies),
            "capture_ms": _compute_percentiles_ms(self._captures),
        }

    def _wait_until(self, due_s: float | None) -> float | None:
        """Wait until `due_s` and return the vehicle's time, or None if the loop is stopped first."""
        while not self._stopping:
            if (now_s := self._vehicle.read_clock()) is None:
                self._vehicle.wait_for(self._step_s)
            elif due_s is not None and _TOLERANCE_STEPS < (due_s - now_s) / self._step_s <= 2:
                self._vehicle.wait_for(due_s - now_s)
            else:
                return now_s
        return None

    def _step(self) -> LoopState:
        update = self._vehicle.poll_mission()
        goal = self._goal if update.goal is None else update.goal
        if update.is_waiting or (goal is None and self._pilot.bundle.needs_goal):
            self._pilot.forget()
            return LoopState.WAITING if update.is_waiting else LoopState.NO_GOAL
        if update.is_new_episode:
            self._pilot.forget()
        if (capture := self._vehicle.read_sensors(self._step_s)) is None:
            self._pilot.reset_frame_stack()
            return LoopState.NO_READINGS
        if not self._is_inside_boundary(capture.senses.position):
            self._pilot.reset_frame_stack()
            return LoopState.OUTSIDE
        output = self._pilot.step(replace(capture.senses, goal=goal))
        if is_flying := output.is_finite and not output.arrived:
            self._vehicle.send_command(output, _COMMAND_TIMEOUT_STEPS * self._step_s)
        self._latencies.append(time.perf_counter() - capture.received_at)
        self._captures.append(capture.received_at - capture.requested_at)
        return LoopState.FLYING if is_flying else LoopState.ARRIVED if output.arrived else LoopState.INVALID_OUTPUT

    def _is_inside_boundary(self, position: FloatArray | None) -> bool:
        if self._boundary is None:
            return True
        return position is not None and bool(
            ((self._boundary[:, 0] <= position) & (position <= self._boundary[:, 1])).all()
        )

    def _record_state(self, state: LoopState) -> None:
        self._steps[state] += 1
        if state is not self._state:
            self._arrivals += state is LoopState.ARRIVED
            self._state = state
            self._on_change(state)


def _compute_percentiles_ms(seconds: array[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    return dict(zip(("p50", "p99", "max"), (1e3 * np.percentile(seconds, (50, 99, 100))).tolist(), strict=True))
