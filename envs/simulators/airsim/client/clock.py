"""Lockstep control of a paused AirSim, measured by its simulation clock."""

import time
from collections.abc import Sequence

from ...pooled.instance import InstanceError
from ..protocol.poses import Struct
from .api import AirSimClient
from .rpc import Call

TICK_S = 0.003
_POLL_S = 0.01
_LATE_S = 0.002  # margin after which the physics of a `simContinueForTime` call is assumed to have stopped
_MAX_BOOST_S = 0.1


class Clock:
    def __init__(self, client: AirSimClient, vehicles: Sequence[str]) -> None:
        self._client, self._vehicles = client, [(name,) for name in vehicles]
        self._speed = client.settings.clock_speed
        self._pending_call: Call | None = None
        self._was_paused = client.call("simIsPaused")
        self._target_ns = 0
        self.read()

    def read(self) -> None:
        self.states: list[Struct] = self._client.call_each("getMultirotorState", self._vehicles)
        self._now_ns: int = self.states[0]["timestamp"]

    def acquire_control(self, timeout_s: float) -> None:
        """Pause the simulation once its clock has advanced. A reset before the first tick would hang the server."""
        deadline, start_ns = time.monotonic() + timeout_s, self._now_ns
        while self._now_ns - start_ns < 2e9 * TICK_S:
            if time.monotonic() > deadline:
                raise self._create_stall_error(timeout_s)
            if self._was_paused:
                self._client.call("simContinueForTime", _POLL_S)
            else:
                time.sleep(_POLL_S)
            self.read()
        self._client.call("simPause", True)

    def release_control(self) -> None:
        self.wait_for_frame()
        self._client.call("simPause", self._was_paused)

    def advance_time(self, seconds: float) -> None:
        """Advance the simulation by `seconds`. Call `wait_for_frame` before using rendered state.

        `simContinueForTime` counts wall-clock time, in which a loaded machine runs fewer ticks, so it is repeated until
        the timestamp reaches the target. The remaining error is carried over to the next call.
        """
        tolerance_ns = int(1e9 * max(TICK_S, seconds / 100))
        carry_ns = min(max(self._target_ns - self._now_ns, -tolerance_ns), tolerance_ns)
        self._target_ns = self._now_ns + round(seconds * 1e9) + carry_ns
        timeout_s, advanced_at, stall_count = self._client.connection.timeout_s, time.monotonic(), 0
        while (remaining_ns := self._target_ns - self._now_ns) > tolerance_ns:
            before_ns, remaining_s = self._now_ns, remaining_ns / 1e9
            # A very short window can pass before the physics thread is scheduled at all.
            boost_s = min(remaining_s * (2 ** min(stall_count // 2, 10) - 1), _MAX_BOOST_S)
            self._run_physics((remaining_s + boost_s) / self._speed, tolerance_ns)
            if self._now_ns > before_ns:
                advanced_at, stall_count = time.monotonic(), 0
            elif time.monotonic() - advanced_at > timeout_s:
                raise self._create_stall_error(timeout_s)
            else:
                stall_count += 1
        if self._now_ns - self._target_ns > 1e9 * max(seconds, 0.5):
            raise InstanceError(
                f"AirSim at {self._client.address} ran {(self._now_ns - self._target_ns) / 1e9:.1f} s past the end of "
                "a step; lower its ClockSpeed, and disconnect other clients"
            )

    def render_frame(self) -> None:
        """Synchronise the rendered scene with the physics, using as little simulated time as possible.

        The first call may end on a frame whose game tick has already run, so a second call is required.
        """
        self.wait_for_frame()
        for wall_s in (TICK_S / self._speed, 0.0):
            self._client.call("simContinueForTime", wall_s)
        self.read()

    def wait_for_frame(self) -> None:
        if self._pending_call is not None:
            self._pending_call.result()
            self._pending_call = None

    def _run_physics(self, wall_s: float, tolerance_ns: int) -> None:
        self.wait_for_frame()
        self._pending_call = self._client.start("simContinueForTime", wall_s)
        # The response also waits for a rendered frame. Return as soon as the physics is done, so that image requests
        # can share that frame. A loaded server starts late, so keep polling while the timestamp advances.
        while True:
            before_ns, has_returned = self._now_ns, self._pending_call.wait(wall_s + _LATE_S)
            self.read()
            if has_returned or self._target_ns - self._now_ns <= tolerance_ns:
                return
            if self._now_ns == before_ns:
                break
        self.wait_for_frame()
        self.read()

    def _create_stall_error(self, timeout_s: float) -> InstanceError:
        return InstanceError(f"the clock of AirSim at {self._client.address} did not advance for {timeout_s:g} s")
