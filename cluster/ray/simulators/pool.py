"""The actor that starts a sweep's instance actors on demand, and leases each instance to one simulator at a time."""

import asyncio
import ipaddress
import itertools
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....envs.scene.scenario import Scenario
from ....envs.simulator import Sensors
from ....envs.simulators.airsim.config import split_address
from ....envs.simulators.pooled.instance import InstanceError
from .actor import InstanceActor
from .base_plan import PoolPlan

CLOSE_TIMEOUT_S = 10
_POLL_S, _RESIZE_INTERVAL_S, _REQUEST_TIMEOUT_S = 0.05, 0.5, 1.0


@dataclass(eq=False)
class _PooledInstance:
    actor: Any
    index: int
    lease: str | None = None
    ticket: int = 0
    leased_at: float = 0.0


@dataclass(eq=False)
class _ActorRecord:
    actor: Any
    size: int
    task: asyncio.Task[None] = field(init=False)
    is_placed: bool = False
    instances: list[_PooledInstance] = field(default_factory=list)  # those that have started
    needed_at: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class _LeaseRecord:
    size: int
    requirements: tuple[Scenario, Sensors]
    watcher: asyncio.Task[None]  # the event loop holds only a weak reference
    requested_at: float = 0.0
    served_at: float = field(default_factory=time.monotonic)  # when it last had an instance

    @property
    def is_requesting(self) -> bool:
        return time.monotonic() - self.requested_at < 2 * _REQUEST_TIMEOUT_S


@ray.remote(num_cpus=0, max_concurrency=10_000, enable_task_events=False)  # type: ignore[call-overload]
class Pool:
    """Instances start only for an open lease, so they never take the resources of a trial that has yet to start."""

    def __init__(self, plan: PoolPlan, addresses: list[str | None]) -> None:
        self._plan, self._tickets = plan, itertools.count(1)
        self._groups = list(map(dict, itertools.batched(enumerate(addresses), plan.instances_per_actor, strict=False)))
        self._actors: dict[int, _ActorRecord] = {}  # by group
        self._stopping: dict[int, asyncio.Task[None]] = {}
        self._failed_groups: set[int] = set()
        self._start_error: InstanceError | None = None
        self._leases: dict[str, _LeaseRecord] = {}
        self._resizer: asyncio.Task[None] | None = None

    async def open_lease(self, token: list[ray.ObjectRef], size: int, requirements: tuple[Scenario, Sensors]) -> None:
        """`token` holds an object that the caller owns. It names the lease, which ends if the caller dies."""
        self._leases[token[0].hex()] = _LeaseRecord(
            size, requirements, asyncio.create_task(self._watch_owner(token[0]))
        )
        self._resizer = self._resizer or asyncio.create_task(self._resize_periodically())
        self._resize_pool()

    async def request_instances(self, name: str) -> list[tuple[Any, int, int]] | InstanceError:
        """Return the actor, index and ticket of each instance that is added to the lease within a short timeout."""
        deadline = time.monotonic() + _REQUEST_TIMEOUT_S
        while (lease := self._leases.get(name)) and time.monotonic() < deadline:
            lease.requested_at = time.monotonic()
            if instances := self._select_free_instances(name) or await self._find_preemptable_instances(name):
                for instance in instances:
                    instance.lease, instance.ticket, instance.leased_at = name, next(self._tickets), time.monotonic()
                return [(instance.actor, instance.index, instance.ticket) for instance in instances]
            if error := self._start_error:
                self._start_error = None
                return error
            await asyncio.sleep(_POLL_S)
        return []

    async def close_lease(self, name: str) -> None:
        if self._leases.pop(name, None):
            for instance in self._list_instances(name):
                instance.lease = None
                instance.actor.release_instance.remote(instance.index, instance.ticket)
            self._resize_pool()

    async def describe_shortage(self) -> str | None:
        is_short = any(lease.is_requesting and not self._list_instances(name) for name, lease in self._leases.items())
        is_starting = any(record.is_placed and len(record.instances) < record.size for record in self._actors.values())
        if is_starting or not (is_short and self._plan.resources):
            return None
        if self._instances:
            return f"waiting for an {self._plan.config.display_name} instance that another trial has"
        resources = ", ".join(f"{amount:g} {name}" for name, amount in self._plan.resources.items())
        return f"waiting for a node with {resources} for {self._plan.config.display_name}"

    async def close(self) -> None:
        self._leases.clear()
        for group in list(self._actors):
            self._stop_actor(group)
        await asyncio.gather(*self._stopping.values())

    @property
    def _instances(self) -> list[_PooledInstance]:
        return [instance for record in self._actors.values() for instance in record.instances]

    def _list_instances(self, name: str | None) -> list[_PooledInstance]:
        return [instance for instance in self._instances if instance.lease == name]

    def _count_by_lease(self) -> Counter[str]:
        return Counter(instance.lease for instance in self._instances if instance.lease in self._leases)

    def _select_free_instances(self, name: str) -> list[_PooledInstance]:
        """Return the lease's part when each free instance in turn goes to the requesting lease with the fewest."""
        counts, selected = self._count_by_lease(), []
        for instance in self._list_instances(None):
            if short := [
                key for key, lease in self._leases.items() if lease.is_requesting and counts[key] < lease.size
            ]:
                counts[smallest := min(short, key=lambda key: (counts[key], key != name))] += 1
                selected += [instance] * (smallest == name)
        return selected

    async def _find_preemptable_instances(self, name: str) -> list[_PooledInstance]:
        """Give a starved lease half of the largest lease, or else an idle instance.

        Otherwise a trial could deadlock, with one of its runners waiting for the instances that the others hold.
        """
        lease, counts, delay_s = self._leases[name], self._count_by_lease(), self._plan.preemption_delay_s
        if counts[name] or not counts or time.monotonic() - lease.served_at < delay_s:
            return []
        largest, count = counts.most_common(1)[0]
        if count > 1:
            return self._list_instances(largest)[: min(count // 2, lease.size)]
        lease.served_at = time.monotonic()  # limits how often the actors are queried
        for instance in self._instances:
            ticket, query = instance.ticket, instance.actor.get_idle_time.remote(instance.index)
            with suppress(TimeoutError, RayError):
                idle_s = min(await asyncio.wait_for(asyncio.shield(query), 1), time.monotonic() - instance.leased_at)
                if idle_s > delay_s and instance.ticket == ticket and name in self._leases:
                    return [instance]
        return []

    async def _watch_owner(self, token: ray.ObjectRef) -> None:
        with suppress(ObjectLostError):
            while token.hex() in self._leases:
                await token
                await asyncio.sleep(_RESIZE_INTERVAL_S)
        await self.close_lease(token.hex())

    async def _resize_periodically(self) -> None:
        while True:
            await asyncio.sleep(_RESIZE_INTERVAL_S)
            self._resize_pool()

    def _resize_pool(self) -> None:
        """Stop surplus actors, whose resources a trial's learner may need, and start missing ones."""
        leases, now = list(self._leases.values()), time.monotonic()
        surplus = sum(record.size for record in self._actors.values()) - sum(lease.size for lease in leases)
        for group, addresses in enumerate(self._groups):
            if surplus < 0 and group not in self._actors and group not in self._stopping:
                options = get_actor_options(self._plan.get_bundle(len(addresses)), next(iter(addresses.values())))
                arguments = self._plan, addresses, group in self._failed_groups
                actor = InstanceActor.options(**options).remote(*arguments)  # type: ignore[attr-defined]
                record = self._actors[group] = _ActorRecord(actor, len(addresses))
                record.task = asyncio.create_task(self._run_actor(group, record, leases[-1].requirements))
                self._failed_groups.discard(group)
                surplus += record.size
        for group, record in sorted(self._actors.items(), key=lambda item: item[1].is_placed):
            if not self._plan.resources or record.size > surplus or any(item.lease for item in record.instances):
                record.needed_at = now
                continue
            surplus -= record.size
            if not record.is_placed or now - record.needed_at > self._plan.idle_timeout_s:
                self._stop_actor(group)
        for name in self._count_by_lease():
            self._leases[name].served_at = now

    async def _run_actor(self, group: int, record: _ActorRecord, requirements: tuple[Scenario, Sensors]) -> None:
        """Start the actor's instances, and remove it from the pool when it dies."""

        async def start_instance(index: int) -> None:
            await record.actor.start_instance.remote(index, *requirements)
            record.instances.append(_PooledInstance(record.actor, index))

        try:
            await record.actor.__ray_ready__.remote()  # waits for a node, without a timeout
            record.is_placed = True
            await asyncio.gather(*map(start_instance, self._groups[group]))
            await record.actor.wait_forever.remote()
        except RayError as error:
            if not record.instances:
                self._start_error = InstanceError(f"Ray cannot start an actor: {str(error).strip().splitlines()[-1]}")
            self._failed_groups.add(group)
            ray.kill(self._actors.pop(group).actor)

    def _stop_actor(self, group: int) -> None:
        async def close_actor() -> None:
            if record.is_placed:
                with suppress(TimeoutError, RayError):
                    await asyncio.wait_for(asyncio.shield(record.actor.close.remote()), CLOSE_TIMEOUT_S)
            ray.kill(record.actor)
            del self._stopping[group]

        record = self._actors.pop(group)
        record.task.cancel()
        self._stopping[group] = asyncio.create_task(close_actor())


def get_actor_options(resources: dict[str, float], address: str | None) -> dict[str, Any]:
    """Return Ray's options for an actor. It runs on this node if it has no resources or a loopback address."""
    custom, is_local = dict(resources), not resources
    options: dict[str, Any] = {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    options |= {"memory": custom.pop("memory", None), "resources": custom}
    with suppress(OSError):
        is_local |= bool(address and ipaddress.ip_address(socket.gethostbyname(split_address(address)[0])).is_loopback)
    if is_local:
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    return options
