"""The Ray actor that owns some of a pool's instances."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.util.metrics import Counter, Gauge, Histogram

from ....envs.scene.scenario import Scenario
from ....envs.simulator import Sensors
from ....envs.simulators.pooled.instance import Instance, InstanceResponse
from ....envs.simulators.pooled.provider import BATCH_DELAY, PreemptedError, is_due
from .base_plan import PoolPlan
from .request_batching import InstanceRequest, RequestQueue, Result

_LATENCY_BOUNDS_S = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_MAX_CONCURRENT_STARTS = 2  # with more, each start could take long enough to time out
# Ray's task history would keep every step in the head's memory.
_OPTIONS: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 10_000, "enable_task_events": False}


@dataclass
class _InstanceRecord:
    instance: Instance
    tags: dict[str, str]
    ticket: int = 0  # of its latest lease
    requested_at: float | None = None  # of the pending request
    responded_at: float = -math.inf
    step_s: float = 0.0  # the duration of its last step


@ray.remote(**_OPTIONS)
class InstanceActor:
    """Each new lease of an instance has a higher ticket, whose first request invalidates the earlier tickets."""

    def __init__(self, plan: PoolPlan, addresses: dict[int, str | None], is_replacement: bool) -> None:
        self._records = {
            index: _InstanceRecord(plan.make_instance(address), {"simulator": address or str(index)})
            for index, address in addresses.items()
        }
        self._queues: defaultdict[str, RequestQueue] = defaultdict(RequestQueue)
        self._start_semaphore, keys = asyncio.Semaphore(_MAX_CONCURRENT_STARTS), ("simulator",)
        prefix = f"skysweep_{plan.name}"
        self._restarts = Counter(f"{prefix}_restarts", "Failures that the instance was restarted for.", keys)
        self._frames = Counter(f"{prefix}_frames", "Camera frames captured.", keys)
        self._latency = Histogram(f"{prefix}_step_latency_seconds", "Step duration.", _LATENCY_BOUNDS_S, keys)
        self._up = Gauge(f"{prefix}_up", "1 if the last request succeeded.", keys)
        for record in self._records.values() if is_replacement else ():
            self._restarts.inc(1, record.tags)

    async def wait_forever(self) -> None:
        """Never return, so that the caller gets an error as soon as this actor dies."""
        await asyncio.Event().wait()

    async def start_instance(self, index: int, scenario: Scenario, sensors: Sensors) -> None:
        instance = self._records[index].instance
        async with self._start_semaphore:
            await asyncio.wrap_future(instance.thread.submit(instance.start, scenario, sensors))

    async def submit_batch(self, lease: str, batch_index: int, requests: list[InstanceRequest]) -> dict[int, Result]:
        queue = self._queues[lease]
        for request in queue.iter_in_order(batch_index, requests):
            record = self._records[request.instance]
            if request.ticket < record.ticket:
                queue.put_result(request.serial, PreemptedError(), 0)
                continue
            if request.ticket > record.ticket:
                record.instance.thread.submit(record.instance.release)
            record.ticket, record.requested_at = request.ticket, time.monotonic()
            future = asyncio.wrap_future(record.instance.send(request.method, request.argument))
            future.add_done_callback(partial(self._finish_request, request, queue))
        return await queue.collect_results(batch_index)

    async def get_idle_time(self, index: int) -> float:
        record = self._records[index]
        return 0 if record.requested_at else time.monotonic() - record.responded_at

    async def release_instance(self, index: int, ticket: int) -> None:
        if ticket >= (record := self._records[index]).ticket:
            record.ticket = ticket + 1  # rejects requests that are still in transit
            record.instance.thread.submit(record.instance.release)

    async def close(self) -> None:
        await asyncio.gather(*(asyncio.to_thread(record.instance.close) for record in self._records.values()))

    def _finish_request(
        self, request: InstanceRequest, queue: RequestQueue, future: asyncio.Future[InstanceResponse]
    ) -> None:
        record, now = self._records[request.instance], time.monotonic()
        record.requested_at, record.responded_at = None, now
        error = PreemptedError() if future.cancelled() else future.exception()
        self._up.set(int(not error), record.tags)
        if isinstance(error, Exception):
            self._restarts.inc(1, record.tags)
            queue.put_result(request.serial, error, 0)
            return
        if frame_count := (response := future.result()).events["frames"]:
            self._frames.inc(frame_count, record.tags)
        if request.method == "step":
            record.step_s = response.seconds
            self._latency.observe(response.seconds, record.tags)
        delay_s, pending = BATCH_DELAY * record.step_s, (item for item in self._records.values() if item.requested_at)
        can_batch = any(is_due(now - (item.requested_at or now), item.step_s, delay_s) for item in pending)
        queue.put_result(request.serial, response, delay_s * can_batch)
