"""The client side of the pool: its lifetime, and an `InstanceProvider` for each simulator."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import ray
from ray.exceptions import RayError

from ....core.errors import SkysweepError
from ....envs.scene.scenario import Scenario
from ....envs.simulator import Sensors, Simulator
from ....envs.simulators.pooled.provider import InstanceHandle
from .base_plan import PoolPlan
from .pool import CLOSE_TIMEOUT_S, Pool, get_actor_options
from .request_batching import RequestBatcher, resolve_future


@contextmanager
def open_pool(plan: PoolPlan) -> Iterator[PooledSimulators]:
    plan.compute_max_trials()  # raises if this machine lacks the memory
    plan = plan.resolve_command()
    pool = Pool.options(**get_actor_options({}, None)).remote(plan, plan.list_addresses())  # type: ignore[attr-defined]
    try:
        yield PooledSimulators(pool, plan)
    finally:
        ray.wait([pool.close.remote()], timeout=CLOSE_TIMEOUT_S + 2)
        ray.kill(pool)  # also kills the actors that it owns


@dataclass(frozen=True)
class PooledSimulators:
    """A `SimulatorFactory` whose simulators use as many of the pool's instances as they can lease."""

    pool: Any
    plan: PoolPlan

    def __call__(self, scenario: Scenario, n_worlds: int, sensors: Sensors) -> Simulator:
        if n_worlds > (plan := self.plan).size:
            raise SkysweepError(
                f"expected at most {plan.size} worlds, got {n_worlds}; raise {plan.name}.{plan.size_key}"
            )
        return plan.open_simulator(partial(Lease, self.pool, n_worlds, scenario, sensors), scenario, n_worlds, sensors)

    def describe_shortage(self) -> str | None:
        """Return what a trial is waiting for, if it has no instance and none is starting."""
        with suppress(RayError):
            return ray.get(self.pool.describe_shortage.remote(), timeout=1)
        return None


class Lease:
    """An `InstanceProvider` for up to `size` of the pool's instances."""

    def __init__(self, pool: Any, size: int, scenario: Scenario, sensors: Sensors) -> None:
        self._pool, self._token, self._is_open = pool, ray.put(None), True
        self._batchers: dict[Any, RequestBatcher] = {}  # by actor
        ray.get(pool.open_lease.remote([self._token], size, (scenario, sensors)))

    def request_instances(self) -> Future[list[InstanceHandle]]:
        name, batchers, handles = self._token.hex(), self._batchers, Future[list[InstanceHandle]]()

        def create_handle(actor: Any, index: int, ticket: int) -> SimpleNamespace:
            batcher = batchers.setdefault(actor, RequestBatcher(partial(actor.submit_batch.remote, name)))
            return SimpleNamespace(send=partial(batcher.add_request, index, ticket), kill=partial(ray.kill, actor))

        def resolve_handles(call: Future[Any]) -> None:
            grants = call.exception() or call.result()
            resolve_future(handles, [create_handle(*grant) for grant in grants] if isinstance(grants, list) else grants)

        self._pool.request_instances.remote(name).future().add_done_callback(resolve_handles)
        return handles

    def flush(self) -> None:
        for batcher in list(self._batchers.values()):
            batcher.flush()

    def close(self) -> None:
        if self._is_open and ray.is_initialized():
            self._is_open = False
            self._pool.close_lease.remote(self._token.hex())

    __del__ = close  # a trial that fails may never close its simulator
