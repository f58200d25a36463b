"""One environment's simulator processes, with the thread that runs its requests in order."""

from abc import ABC, abstractmethod
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ....core.errors import SkysweepError
from ...scene.scenario import Scenario
from ...simulator import Sensors
from .step_snapshot import Snapshot


class InstanceError(SkysweepError):
    """The instance crashed, hangs or returned invalid data. A restart may fix it."""


@dataclass(frozen=True)
class InstanceResponse:
    snapshot: Snapshot
    events: Counter[str] = field(default_factory=Counter)  # counted since the previous response
    seconds: float = 0.0  # the request's duration


class Instance(ABC):
    """A request that fails raises `InstanceError`, and the next reset restarts whatever has failed."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "instance")

    @abstractmethod
    def start(self, scenario: Scenario, sensors: Sensors) -> None:
        """Prepare the instance before it is leased. The first request reports any error."""

    @abstractmethod
    def execute_request(self, method: str, argument: Any) -> InstanceResponse:
        """Run `reset` with (scenario, sensors, layout), `step` with a `StepCommand`, or `add_solids` with solids."""

    @abstractmethod
    def release(self) -> None:
        """Make the instance ready for another simulator."""

    @abstractmethod
    def close(self) -> None: ...

    def send(self, method: str, argument: Any) -> Future[InstanceResponse]:
        return self.thread.submit(self.execute_request, method, argument)

    def kill(self) -> None:  # noqa: B027
        """Do nothing: in this process, the instance's own timeouts end every request."""
