"""The source of a simulator's instances, and its implementation without Ray."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from .instance import Instance, InstanceError, InstanceResponse

BATCH_DELAY = 0.04  # the longest that a response waits for others, as a fraction of its step's duration


class InstanceLostError(InstanceError):
    """The process that owned the instance has died, so its handle is invalid."""


class PreemptedError(Exception):
    """The instance was given to another simulator, so its handle is invalid."""


class InstanceHandle(Protocol):
    def send(self, method: str, argument: Any) -> Future[InstanceResponse]:
        """Queue a call of `Instance.execute_request`."""

    def kill(self) -> None:
        """Stop the process that owns the instance, if the provider can replace it."""


class InstanceProvider(Protocol):
    def request_instances(self) -> Future[list[InstanceHandle]]:
        """Return the instances that have become available, possibly none. The future may hold an `InstanceError`."""

    def flush(self) -> None:
        """Transmit the requests and responses that the handles have buffered."""

    def close(self) -> None: ...


def is_due(elapsed_s: float, step_s: float, within_s: float) -> bool:
    """Return whether a request should complete within `within_s`, given the duration `step_s` of the last one."""
    return step_s - within_s < elapsed_s < 1.5 * step_s


class LocalProvider:
    """Runs `instances` on threads of this process."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self._instances = instances

    def request_instances(self) -> Future[list[InstanceHandle]]:
        future = Future[list[InstanceHandle]]()
        future.set_result(list(self._instances))
        return future

    def flush(self) -> None:
        pass

    def close(self) -> None:
        with ThreadPoolExecutor(max(len(self._instances), 1)) as threads:
            list(threads.map(lambda instance: instance.close(), self._instances))
