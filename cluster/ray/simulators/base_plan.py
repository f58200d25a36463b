"""The size, resources and kind of instance of a sweep's pool, computed before Ray starts."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import psutil

from ....core.errors import SkysweepError
from ....envs.scene.scenario import Scenario
from ....envs.simulator import Sensors, Simulator
from ....envs.simulators.airsim.config import AirSimConfig
from ....envs.simulators.ardupilot.config import ArduPilotConfig
from ....envs.simulators.pooled.instance import Instance
from ....envs.simulators.pooled.provider import InstanceProvider
from ..session import count_local_cpus, get_cluster_address

INSTANCE_BYTES = 85e6  # memory of `sim serve`, a lower bound for any instance
TRIAL_BYTES = 600e6
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class PoolPlan[Config: AirSimConfig | ArduPilotConfig](ABC):
    """A subclass has what differs between the simulators. Its methods import them, since some load Numba."""

    name: ClassVar[str]  # of the simulator and its config section
    size_key: ClassVar[str]  # the field of that section that sets a trial's instance count
    min_instances_per_actor: ClassVar[int] = 1

    config: Config
    size: int
    resources: dict[str, float]  # of each instance
    idle_timeout_s: float = 60  # before an unleased instance that holds resources is stopped
    preemption_delay_s: float = 10  # before a lease with no instance takes one from another lease

    @property
    def launches(self) -> bool:
        """Return whether the pool launches instances, instead of attaching to running ones."""
        return True

    @property
    def instances_per_actor(self) -> int:
        if not self.resources:
            return min(self.size, max(self.min_instances_per_actor, math.ceil(self.size / count_local_cpus())))
        if self.launches and set(self.resources) == {"CPU"}:
            return min(self.size, max(1, int(1 / self.resources["CPU"])))
        return 1

    def get_bundle(self, instances: int) -> dict[str, float]:
        return {name: amount * instances for name, amount in self.resources.items()}

    def compute_max_trials(self) -> int | None:
        """Return the limit on concurrent trials from this machine's memory. Raise if it is zero."""
        if self.resources and (get_cluster_address() or set(self.resources) - {"CPU", "GPU", "memory"}):
            return None
        needed = self.config.worlds * max(self.resources.get("memory", 0), INSTANCE_BYTES) + TRIAL_BYTES
        if needed > (free := _get_free_memory()):
            raise SkysweepError(
                f"{self.name}.{self.size_key}: {self.config.worlds} and their trial need at least {needed / 1e9:.1f} "
                f"GB, and this machine has {free / 1e9:.1f} GB free; ask for fewer, or spread them over a cluster"
            )
        return int(free // needed)

    def list_addresses(self) -> list[str | None]:
        """Return each instance's address, which is None for one that the pool launches."""
        return [None] * self.size

    @abstractmethod
    def resolve_command(self) -> Self:
        """Return the plan for its actors. The command is validated if they run on this node."""

    @abstractmethod
    def make_instance(self, address: str | None) -> Instance: ...

    @abstractmethod
    def open_simulator(
        self, lease: Callable[[], InstanceProvider], scenario: Scenario, n_worlds: int, sensors: Sensors
    ) -> Simulator:
        """Call `lease` only if the simulator supports the scenario and the sensors."""


def _get_free_memory() -> float:
    limit = math.inf
    with contextlib.suppress(OSError, ValueError):  # outside a container, or with no limit
        limit = int(_CONTAINER_LIMIT.read_text())
    return min(psutil.virtual_memory().available, limit)
