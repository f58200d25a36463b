"""A `Simulator` with one environment per instance, stepped asynchronously.

This module holds the only failover policy. Instances and their providers report failures and never retry.
"""

import logging
import statistics
import threading
import time
from collections import Counter, deque
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IntArray
from ....core.errors import SkysweepError
from ...layouts.layout import Layout
from ...scene.scenario import Scenario
from ...simulator import Reading, Sensors, Status
from .instance import InstanceError, InstanceResponse
from .provider import BATCH_DELAY, InstanceHandle, InstanceLostError, InstanceProvider, PreemptedError, is_due
from .step_snapshot import Snapshot, StepCommand, make_velocity_setpoints

log = logging.getLogger(__name__)
_MAX_FAILURES, _FIRST_BACK_OFF_S, _MAX_BACK_OFF_S = 3, 0.5, 30
_POLL_S, _MAX_IDLE_READS = 1.0, 2


class InstanceConfig(Protocol):
    display_name: ClassVar[str]

    @property
    def timeout_s(self) -> float: ...

    @property
    def start_timeout_s(self) -> float: ...


@dataclass(eq=False)
class _Slot:
    """One instance, and its pending or last request."""

    handle: InstanceHandle
    future: Future[InstanceResponse] | None = None
    method: str = ""
    sent_at: float = 0.0
    timeout_s: float = 0.0
    step_s: float = 0.0  # the duration of its last step
    failure_count: int = 0  # since its last successful step
    retry_at: float = 0.0


class FailoverSimulator:
    """An environment stays `BUSY` while it has no instance. A failed instance is reused after a back-off."""

    _EVENTS: ClassVar[tuple[str, ...]] = ("restarts", "lost_episodes")  # reported as metrics

    def __init__(
        self, provider: InstanceProvider, config: InstanceConfig, scenario: Scenario, n_worlds: int, sensors: Sensors
    ) -> None:
        self._provider, self._config, self._scenario, self._sensors = provider, config, scenario, sensors
        self._assigned: dict[int, _Slot] = {}  # by environment
        self._unassigned: list[_Slot] = []
        self._queues: dict[int, list[tuple[str, Any]]] = {}  # unsent requests, by environment
        self._instance_request: Future[list[InstanceHandle]] | None = None
        self._has_response = threading.Event()
        self._polled_at = self._failing_since = time.monotonic()
        self._idle_reads = self._failed_polls = 0
        self._rows = Snapshot.create_default(scenario, sensors, n_worlds)
        self._status = np.full(n_worlds, Status.READY)
        self._yaw_rates: FloatArray | float = np.nan
        self._poses: FloatArray | None = None
        self._events: Counter[str] = Counter()
        self._latencies: deque[float] = deque(maxlen=64)
        self._first_response_at: float | None = None

    def reset(self, world: int, layout: Layout) -> None:
        self._status[world], self._queues[world] = Status.BUSY, [("reset", (self._scenario, self._sensors, layout))]
        self._send_requests()

    def turn(self, yaw_rate_dps: FloatArray) -> None:
        self._yaw_rates = np.radians(yaw_rate_dps)

    def move(self, poses: FloatArray) -> None:
        self._poses = np.array(poses, float)

    def command(self, velocity: FloatArray, flying: BoolArray) -> None:
        self.control(*make_velocity_setpoints(velocity, self._yaw_rates), flying)

    def control(self, modes: IntArray, setpoints: FloatArray, flying: BoolArray) -> None:
        for world in np.flatnonzero(flying.any(axis=1)).tolist():
            poses = None if self._poses is None else self._poses[world]
            command = StepCommand(np.array(modes), np.array(setpoints[world], float), flying[world].copy(), poses)
            self._enqueue_request(world, "step", command)
        self._yaw_rates, self._poses = np.nan, None
        self._send_requests()

    def place(self, world: int, solids: FloatArray) -> None:
        self._enqueue_request(world, "add_solids", solids.copy())
        self._send_requests()

    def read(self) -> Reading:
        """Wait for one response, but for at most `_POLL_S` if some environment has no pending request."""
        deadline = time.monotonic() + _POLL_S
        while not (responded := self._poll_responses()) and Status.BUSY in self._status:
            now = time.monotonic()
            if now > deadline and sum(bool(slot.future) for slot in self._assigned.values()) < len(self._status):
                self._release_idle_instances()
                break
            retries_s = [slot.retry_at - now for slot in self._unassigned if slot.retry_at > now]
            self._has_response.wait(min([_POLL_S, *retries_s]))
        if responded:
            self._wait_for_batch(min(slot.sent_at + (1 + BATCH_DELAY) * slot.step_s for slot in responded))
        return self._rows.to_reading(self._status.copy(), self._get_metrics())

    def close(self) -> None:
        self._status[:] = Status.LOST
        self._assigned, self._unassigned, self._queues = {}, [], {}
        self._provider.close()

    @property
    def _slots(self) -> list[_Slot]:
        return [*self._assigned.values(), *self._unassigned]

    def _enqueue_request(self, world: int, method: str, argument: Any) -> None:
        if self._status[world] != Status.LOST:
            self._status[world] = Status.BUSY
            self._queues.setdefault(world, []).append((method, argument))

    def _send_requests(self) -> None:
        now = time.monotonic()
        for world in list(self._queues):
            if world not in self._assigned and (usable := [s for s in self._unassigned if s.retry_at <= now]):
                self._assigned[world] = min(usable, key=lambda slot: slot.failure_count)
                self._unassigned.remove(self._assigned[world])
            if (slot := self._assigned.get(world)) is None:
                continue
            for method, argument in self._queues.pop(world):
                # An instance applies its own timeouts. This one detects an actor that hangs.
                slot.timeout_s = 10 + 4 * self._config.timeout_s + 20 * self._scenario.step_s
                slot.timeout_s += self._config.start_timeout_s * bool(method != "step" or slot.future)
                slot.future = self._watch_future(slot.handle.send(method, argument))
                slot.method, slot.sent_at = method, now
                self._idle_reads *= bool(slot.failure_count)
        self._provider.flush()

    def _watch_future[T](self, future: Future[T]) -> Future[T]:
        event = self._has_response  # a reference to `self` would keep a discarded simulator alive
        future.add_done_callback(lambda _: event.set())
        return future

    def _wait_for_batch(self, deadline: float) -> None:
        """Wait for the responses that are due before `deadline`, so that the policy gets a larger batch."""
        now = time.monotonic()
        slots = self._assigned.values() if deadline > now else ()
        if futures := [s.future for s in slots if s.future and is_due(now - s.sent_at, s.step_s, deadline - now)]:
            wait(futures, deadline - now)
            self._poll_responses()

    def _release_idle_instances(self) -> None:
        """If the caller only waits for environments that lack an instance, take those of the other environments."""
        healthy = {world: slot for world, slot in self._assigned.items() if not slot.failure_count}
        self._idle_reads += not any(slot.future for slot in healthy.values())
        for world in list(healthy)[: len(self._queues) * (self._idle_reads >= _MAX_IDLE_READS)]:
            self._unassigned.append(self._assigned.pop(world))
            self._status[world] = Status.LOST

    def _poll_responses(self) -> list[_Slot]:
        """Process new instances, responses and timeouts. Return the slots whose request has ended."""
        self._has_response.clear()
        now, responded, errors = time.monotonic(), [], self._poll_provider()
        poll_gap_s, self._polled_at = max(now - self._polled_at - 2 * _POLL_S, 0), now
        for world, slot in list(self._assigned.items()):
            slot.timeout_s += poll_gap_s  # responses are not fetched while the caller is busy elsewhere
            if (future := slot.future) and (future.done() or now - slot.sent_at > slot.timeout_s):
                slot.future = None
                responded.append(slot)
                try:
                    self._accept_response(world, slot, future.result(0))
                except TimeoutError:
                    slot.handle.kill()
                    errors += self._handle_failure(world, InstanceError(f"no response within {slot.timeout_s:.0f} s"))
                except (InstanceError, PreemptedError) as error:
                    errors += self._handle_failure(world, error)
        if errors:
            self._check_can_recover(errors[-1])
        self._send_requests()
        return responded

    def _poll_provider(self) -> list[Exception]:
        if (request := self._instance_request) and request.done():
            self._instance_request = None
            try:
                self._unassigned += map(_Slot, request.result())
            except InstanceError as error:
                return [error]
        if not self._instance_request and len(self._slots) < len(self._status):
            self._instance_request = self._watch_future(self._provider.request_instances())
        return []

    def _accept_response(self, world: int, slot: _Slot, response: InstanceResponse) -> None:
        self._status[world], self._idle_reads = Status.READY, 0
        self._first_response_at = self._first_response_at or time.monotonic() - response.seconds
        self._events += response.events
        self._store_snapshot(world, response.snapshot)
        if slot.method == "step":
            slot.failure_count, slot.step_s, self._failed_polls = 0, response.seconds, 0
            self._latencies.append(response.seconds)

    def _store_snapshot(self, world: int, snapshot: Snapshot) -> None:
        self._rows.set_row(world, snapshot)

    def _handle_failure(self, world: int, error: Exception) -> list[Exception]:
        """End the episode in `world` and release its instance. Return `error` if it counts as a failure."""
        slot = self._assigned.pop(world)
        self._status[world] = Status.LOST
        self._events["lost_episodes"] += slot.method != "reset"
        if isinstance(error, PreemptedError):
            return []
        if isinstance(error, InstanceLostError):
            slot.handle.kill()  # it may be unreachable but alive, and would then never be replaced
        else:
            self._unassigned.append(slot)
        back_off_s = min(_FIRST_BACK_OFF_S * 2 ** min(slot.failure_count, 10), _MAX_BACK_OFF_S)
        slot.failure_count, slot.retry_at = slot.failure_count + 1, time.monotonic() + back_off_s
        self._events["restarts"] += 1
        if slot.failure_count == 1 and self._latencies:
            log.warning("%s world %d is lost and will be restarted: %s", self._config.display_name, world, error)
        return [error]

    def _check_can_recover(self, error: Exception) -> None:
        """Raise if every instance keeps failing. Allow `start_timeout_s` if one has worked or more may arrive."""
        if not self._failed_polls:
            self._failing_since = time.monotonic()
        self._failed_polls += 1
        may_recover = bool(self._latencies) or 0 < len(self._slots) < len(self._status)
        is_overdue = time.monotonic() - self._failing_since >= self._config.start_timeout_s * may_recover
        if is_overdue and min([self._failed_polls, *(slot.failure_count for slot in self._slots)]) >= _MAX_FAILURES:
            raise SkysweepError(f"every {self._config.display_name} instance keeps failing: {error}")

    def _get_metrics(self) -> dict[str, float]:
        metrics = {name: float(self._events[name]) for name in self._EVENTS} | {"instances": len(self._slots)}
        if self._latencies and self._first_response_at:
            metrics["step_latency_s"] = statistics.fmean(self._latencies)
            metrics["frames_per_s"] = self._events["frames"] / (time.monotonic() - self._first_response_at)
        return metrics
