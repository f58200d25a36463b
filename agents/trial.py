"""What a sweep needs from anything that it trains."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

from pydantic import Field

from ..core.settings import Settings, validate
from ..envs.simulator import SimulatorFactory


@dataclass(frozen=True)
class Progress:
    steps: int  # taken in this call, in the kind's own unit: team steps for FF-PPO
    metrics: dict[str, float]  # under their documented names
    done: bool  # the config's `stop` is reached


@dataclass(frozen=True)
class Summary:
    metrics: dict[str, float]  # `eval/...`
    report: dict[str, Any]  # JSON for the command's output


def _noop() -> None:
    pass


@dataclass(frozen=True)
class Surroundings:
    """The resources and callbacks that the sweep passes to a trial.

    Call `alive` as a heartbeat during long work, such as at each step of an evaluation, or the sweep's watchdog
    times out. It is cheap, and any thread may call it. Call `keep_model` in `finish` once `model/` is complete, and
    again if it changes: the sweep stores it at once, so that it outlives an evaluation that fails.
    """

    workdir: Path  # scratch space, lost with the trial's process
    simulators: SimulatorFactory | None = None  # replaces the config's own, when the sweep owns a pool
    inputs: dict[str, Path] = field(default_factory=dict)  # the local copy of each of `TrialConfig.inputs()`
    alive: Callable[[], None] = _noop
    keep_model: Callable[[], None] = _noop


class Trainer(Protocol):
    def step(self) -> Progress:
        """Run one training iteration. Raises `FloatingPointError` at the first NaN."""

    def save(self, directory: Path) -> None:
        """Write all that `load` needs, as tensors and JSON."""

    def load(self, directory: Path) -> None:
        """Continue from `save`. The config may differ from the saved one, and holds from the next update."""

    def finish(self, directory: Path) -> Summary:
        """Evaluate, and write what the user keeps: the weights under `model/`, and plots beside it."""

    def close(self) -> None: ...


@runtime_checkable
class SupportsSetSteps(Protocol):
    """A trainer whose schedules, end or report follow a step count that it saves in its checkpoints."""

    def set_steps(self, steps: int) -> None:
        """Called after each `load` with the trial's own count, since PBT loads the checkpoint of another trial."""


class TrialSettings(Settings):
    """The settings of a trial without its trainer, which is all that a stored model needs."""

    seed: int = Field(0, ge=0, lt=2**31)
    """Decides all that the trial draws at random, such as its first weights and its episodes."""

    @classmethod
    def from_stored(cls, data: dict[str, Any], source: str) -> Self:
        """A config as any release stored it. A field that is newer than it gets the value that keeps its meaning."""
        return validate(cls, data, source)


class TrialConfig(TrialSettings):
    """One kind of trial. Each kind adds `kind` and a `stop` section, and imports no heavy library."""

    progress_metric: ClassVar[str]  # in `Progress`; schedulers compare trials by it, and higher is better
    final_metric: ClassVar[str]  # in `Summary`; sweeps rank by it, and higher is better

    @property
    @abstractmethod
    def total_steps(self) -> int:
        """The sum of `Progress.steps` at which training is done."""

    @abstractmethod
    def trainer(self, surroundings: Surroundings) -> Trainer: ...

    @property
    def needs_ray(self) -> bool:
        """Whether the trainer calls Ray. If not, a single run with one CPU bundle starts without Ray, and sooner."""
        return True

    @property
    def is_evaluated(self) -> bool:
        """Whether `finish` reports `final_metric`."""
        return True

    def get_effective_settings(self) -> dict[str, Any]:
        """Return the settings as the trainer applies them. A sweep rejects a dimension that leaves them unchanged."""
        return self.model_dump(mode="json")

    def import_trainer(self) -> None:
        """Import the trainer's libraries. The trial's process calls this early, to overlap other start-up work."""

    def bundles(self) -> list[dict[str, float]]:
        """Ray resources: first the trainer's own, then those of each actor that it starts."""
        return [{"CPU": 1}]

    def inputs(self) -> list[str]:
        """Return the paths and runs that the trial reads. For a run, the sweep fetches its `model/` directory."""
        return []

    def evaluate_again(self, model: Path, surroundings: Surroundings) -> Summary | None:
        """Score a finished `model/` directory on episodes that `finish` did not use, under the same metric names."""
        return None

    def describe(self, report: dict[str, Any]) -> list[str]:
        """Return the lines that `train` prints for a `Summary.report`. The default prints the final metric."""
        return []

    def check(self, inputs: dict[str, Path]) -> None:
        """Checks that take more than the types, made before Ray starts. Raises `SkysweepError`."""
