"""Synchronising MLflow with a sweep that has no running driver."""

from collections.abc import Callable

from ...core.errors import SkysweepError
from ..storage import Storage
from ..tracking.event_log import PARENT, require_contiguous
from ..tracking.sync_status import SyncStatus
from .control import open_sweep
from .recording.recorder import record_end
from .store.lock import SweepLock
from .store.sweep_manifest import SweepManifest
from .store.sweep_state import Journal

ProgressCallback = Callable[[int, int], object]  # called with the sent and the total segment count


def sync_sweep(name: str, on_progress: ProgressCallback = lambda sent, total: None) -> SyncStatus:
    """Send MLflow everything that it is missing of the sweep `name`. Raise unless it then has all of it."""
    storage, manifest = open_sweep(name)
    with SweepLock(storage) as lock:
        journal = Journal(storage, lock.check)
        finalize_log(journal, manifest)
        return replicate_and_verify(storage, manifest.id, journal.ledger.segments, on_progress)


def finalize_log(journal: Journal, manifest: SweepManifest) -> None:
    """Record the final statuses and the leaderboard if the driver exited without recording them."""
    state, totals, is_sweep = journal.ledger, journal.ledger.totals, "sweep" in manifest.config
    require_contiguous(journal.storage, state.segments)
    has_scores = any(trial.score is not None and trial.state != "failed" for trial in state.trials.values())
    is_incomplete = totals.state == "running" or (is_sweep and has_scores and totals.reported_steps is None)
    if is_incomplete and state.segments:
        record_end(journal, is_sweep, "interrupted" if totals.state == "running" else totals.state, totals.error)


def replicate_and_verify(
    storage: Storage, sweep_id: str, segment_count: int, on_progress: ProgressCallback, verifies_contents: bool = False
) -> SyncStatus:
    """Replicate the log, read it back, and resend the runs that differ. This writes nothing to `storage`."""
    from ..tracking.replicator import MlflowReplicator
    from ..tracking.verification import find_discrepancies

    require_contiguous(storage, segment_count)
    discrepancies: dict[tuple[str, str], str] = {}
    for _ in range(2):
        replicator = MlflowReplicator(storage, sweep_id, resend=discrepancies)
        status = replicator.drain(segment_count, 0, lambda status: on_progress(status.segments, segment_count))
        if status.error:
            raise SkysweepError(f"{storage.uri}: {status.error}")
        if not (discrepancies := find_discrepancies(storage, sweep_id, segment_count, verifies_contents)):
            return status
    (_, key), item = next(iter(discrepancies.items()))
    subject = "the sweep" if key == PARENT else f"trial {key}"
    raise SkysweepError(f"{storage.uri}: for {subject}, MLflow is still missing {item}; keep this directory")
