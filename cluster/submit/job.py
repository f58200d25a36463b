"""A submitted sweep, and the interface of the backends that run one."""

import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ...core.errors import SkysweepError
from ...core.user_code.trust import TRUST_VARIABLE
from .archive import CONFIG_FILE, Archive

if TYPE_CHECKING:
    from ..config import Experiment

State = Literal["pending", "running", "succeeded", "failed", "stopped"]
Notify = Callable[[str], None]


class UnreachableError(SkysweepError):
    """The server did not respond. The request may be retried."""


class NoSuchJobError(SkysweepError):
    pass


@dataclass(frozen=True)
class Job:
    name: str
    state: State
    detail: str = ""  # one line: why it is pending or why it failed
    started: str | None = None  # ISO 8601, UTC
    ended: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", "running")


class JobBackend(Protocol):
    """`str(backend)` describes its location for messages."""

    def check(self) -> str:
        """Verify that the backend would accept a job, and return a one-line status."""

    def check_fit(self, experiment: Experiment) -> None:
        """Raise if a trial exceeds the cluster's maximum resources, where those are known before submission."""

    def submit(self, name: str, archive: Archive, dry_run: bool = False) -> list[dict[str, Any]]:
        """Start the sweep, or resume one that has ended. Return the manifests."""

    def job(self, name: str) -> Job:
        """Return the job of the sweep `name`, or raise `NoSuchJobError`."""

    def jobs(self) -> list[Job]: ...

    def read_logs(self, name: str) -> Iterator[str]:
        """Yield the job's output so far."""

    def follow(self, name: str, notify: Notify) -> Iterator[str]:
        """Yield the job's output until it ends, reconnecting after connection errors."""

    def stop(self, name: str) -> None:
        """Stop the job, and block until it has ended."""


def build_entrypoint(name: str, archive: Archive) -> str:
    """Return the shell command to run in the unpacked archive."""
    prefix = ["env", f"{TRUST_VARIABLE}={archive.trust_code}"] if archive.trust_code else []
    return shlex.join([*prefix, "skysweep", "sweep", CONFIG_FILE, "--name", name])


def make_active_job_error(job: Job, backend: JobBackend) -> SkysweepError:
    return SkysweepError(f"{job.name}: is still {job.state} on {backend}; stop it, or choose another --name")


def get_last_line(message: str | None) -> str:
    """Ray's messages end with the failed command's log, whose last line is the cause."""
    return (message or "").strip().rpartition("\n")[2][:500]


def wait_until(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.3)
    return True
