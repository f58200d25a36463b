"""Batching of requests and responses between a lease and an actor, because a Ray call costs more CPU than a step."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ray.exceptions import OutOfMemoryError, RayActorError

from ....envs.simulators.pooled.instance import InstanceResponse
from ....envs.simulators.pooled.provider import InstanceLostError

Result = InstanceResponse | Exception


class InstanceRequest(NamedTuple):
    serial: int
    instance: int
    ticket: int
    method: str
    argument: Any


class RequestBatcher:
    """The lease's end. Each Ray call carries the requests since the last one, and returns the available results."""

    def __init__(self, submit_batch: Callable[[int, list[InstanceRequest]], Any]) -> None:
        self._submit_batch, self._serials = submit_batch, itertools.count()
        self._unsent: list[InstanceRequest] = []
        self._pending: dict[int, Future[InstanceResponse]] = {}
        self._last_sent = self._last_returned = 0

    def add_request(self, instance: int, ticket: int, method: str, argument: Any) -> Future[InstanceResponse]:
        self._unsent.append(request := InstanceRequest(next(self._serials), instance, ticket, method, argument))
        return self._pending.setdefault(request.serial, Future())

    def flush(self) -> None:
        if self._unsent or (self._pending and self._last_returned == self._last_sent):
            requests, self._unsent, self._last_sent = self._unsent, [], self._last_sent + 1
            call = self._submit_batch(self._last_sent, requests).future()
            call.add_done_callback(partial(self._resolve_futures, self._last_sent))

    def _resolve_futures(self, batch_index: int, call: Future[dict[int, Result]]) -> None:
        """Run on Ray's callback thread."""
        if isinstance(error := call.exception(), RayActorError | OutOfMemoryError):
            error = InstanceLostError("the instance's actor or node has died")
        results = dict.fromkeys(list(self._pending), error) if error else call.result()
        futures = {self._pending.pop(serial): result for serial, result in results.items() if serial in self._pending}
        self._last_returned = max(self._last_returned, batch_index)
        for future, result in futures.items():
            resolve_future(future, result)


class RequestQueue:
    """The actor's end, in its event loop."""

    def __init__(self) -> None:
        self._out_of_order: dict[int, list[InstanceRequest]] = {}
        self._last_started = self._last_received = 0
        self._results: dict[int, Result] = {}
        self._due_at, self._changed = math.inf, asyncio.Event()

    def iter_in_order(self, batch_index: int, requests: list[InstanceRequest]) -> Iterator[InstanceRequest]:
        """Yield the requests that are next in sequence, as an asynchronous actor can receive calls in any order."""
        self._out_of_order[batch_index], self._last_received = requests, max(self._last_received, batch_index)
        self._changed.set()
        while self._last_started + 1 in self._out_of_order:
            self._last_started += 1
            yield from self._out_of_order.pop(self._last_started)

    def put_result(self, serial: int, result: Result, delay_s: float) -> None:
        """Add a result, which waits at most `delay_s` for others to be batched with it."""
        self._results[serial] = result
        if (due_at := time.monotonic() + delay_s) < self._due_at:
            self._due_at = due_at
            self._changed.set()

    async def collect_results(self, batch_index: int) -> dict[int, Result]:
        """Return the results once one is due, or none if a later batch arrives first."""
        while batch_index == self._last_received:
            if (remaining_s := self._due_at - time.monotonic()) <= 0:
                results, self._results, self._due_at = self._results, {}, math.inf
                return results
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), remaining_s if self._results else None)
        return {}


def resolve_future(future: Future[Any], result: Any) -> None:
    (future.set_exception if isinstance(result, BaseException) else future.set_result)(result)
