"""Freeing disk space. A result is deleted only after the sweep's own MLflow store has been verified to have it."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import SkysweepError
from ..ray.session_cleanup import list_ended_sessions
from ..storage import Storage, StorageError, sweep_storage
from ..tracking.event_log import read_entries, require_contiguous
from ..tracking.runs import can_fetch_again, get_model_cache
from ..tracking.store_record import STORE_RECORD, require_recorded_store
from .control import open_sweep
from .store.lock import STOP_REQUEST, SweepLock, has_live_driver
from .store.sweep_manifest import MANIFEST, SweepManifest
from .store.sweep_state import SNAPSHOT, Journal, SweepState
from .sync import ProgressCallback, finalize_log, replicate_and_verify

_VERIFIED_MARKER = "checked.json"  # lets an interrupted deletion resume once the event log is partly deleted
_DATA_DIRECTORIES = ("trials", "inputs", "code")  # and the reports; users' files beside them are kept
_MIN_IDLE_S = 24 * 3600


@dataclass(frozen=True)
class CleanupResult:
    what: str
    bytes: int


@dataclass(frozen=True)
class Cleaner:
    dry_run: bool = False  # deletes nothing, but still sends MLflow what it is missing
    on_progress: ProgressCallback = lambda sent, total: None
    use_this_store: bool = False  # accepts an MLflow store other than the one that a sweep was tracked in

    def delete_sweep(self, name: str, unfinished: bool = False) -> CleanupResult:
        """Delete a sweep's directory. MLflow has no checkpoints, so the sweep cannot be resumed afterwards.

        Nothing has to be written before the trials are deleted, so this works on a full disk.
        """
        storage, manifest = open_sweep(name)
        with _lock_if_writable(storage) as check_lock:
            journal = Journal(storage, check_lock)
            state = journal.ledger
            is_verified = storage.read_json(_VERIFIED_MARKER) == {"id": manifest.id, "segments": state.segments}
            if not is_verified:
                require_contiguous(storage, state.segments)
                if not unfinished:
                    _require_finished(name, state)
                self._verify_sweep(storage, manifest, state)
                check_lock()
            children = storage.list(recursive=False)
            directories = [child for child in children if child in _DATA_DIRECTORIES or child.startswith("report-")]
            result = CleanupResult(f"the sweep {name}", _measure_size(storage, [*directories, "spool"]))
            if self.dry_run:
                return result
            for directory in directories:
                storage.delete_directory(directory)
            with contextlib.suppress(StorageError):  # if the disk is still full, deleting the log frees more
                if not is_verified and state.totals.state == "running":  # its runs are still RUNNING in MLflow
                    finalize_log(journal, manifest)
                    replicate_and_verify(storage, manifest.id, state.segments, self.on_progress)
                storage.write_json(SNAPSHOT, state.model_dump(mode="json", exclude_defaults=True))
                storage.write_json(_VERIFIED_MARKER, {"id": manifest.id, "segments": state.segments})
            storage.delete_directory("spool")
            for file_name in (SNAPSHOT, STOP_REQUEST, STORE_RECORD, MANIFEST, _VERIFIED_MARKER):
                storage.delete(file_name)
        if not storage.list():
            sweep_storage().delete_directory(name)
        return result

    def delete_replaced(self, name: str) -> CleanupResult:
        """Delete the outputs and reports that later ones superseded, as when a sweep was extended."""
        storage, manifest = open_sweep(name)
        directories = _find_superseded(storage)
        result = CleanupResult(f"replaced outputs of {name}", _measure_size(storage, directories))
        if directories:
            with _lock_if_writable(storage):
                self._verify_sweep(storage, manifest, SweepState.read(storage))
                for directory in [] if self.dry_run else directories:
                    storage.delete_directory(directory)
        return result

    def delete_fetched_models(self) -> CleanupResult:
        """Delete cached copies of MLflow's models, except those that were used within `_MIN_IDLE_S`."""
        idle = [path for path in get_model_cache().glob("*") if time.time() - path.stat().st_mtime > _MIN_IDLE_S]
        return self._delete_local("copies of MLflow's models", list(filter(can_fetch_again, idle)))

    def delete_ray_logs(self) -> CleanupResult:
        return self._delete_local("logs of private Rays that have ended", list_ended_sessions())

    def _delete_local(self, description: str, directories: list[Path]) -> CleanupResult:
        size = sum(file.lstat().st_size for directory in directories for file in directory.rglob("*") if file.is_file())
        for directory in [] if self.dry_run else directories:
            shutil.rmtree(directory)
        return CleanupResult(description, size)

    def _verify_sweep(self, storage: Storage, manifest: SweepManifest, state: SweepState) -> None:
        if state.segments and not self.use_this_store:
            require_recorded_store(storage, manifest.id)
        if keys := replicate_and_verify(
            storage, manifest.id, state.segments, self.on_progress, verifies_contents=True
        ).deleted:
            raise SkysweepError(f"{storage.uri}: the run of trial {keys[0]} is deleted in MLflow; restore it first")


@contextlib.contextmanager
def _lock_if_writable(storage: Storage) -> Iterator[Callable[[], None]]:
    """Yield a function that raises if the lock is lost. On a full disk no process can write a lock file."""

    def require_no_driver() -> None:
        if has_live_driver(storage):
            raise SkysweepError(f"{storage.uri}: is in use by a running driver; stop it with `skysweep stop`")

    with contextlib.ExitStack() as stack:
        check_lock = require_no_driver
        with contextlib.suppress(StorageError):
            check_lock = stack.enter_context(SweepLock(storage)).check
        check_lock()
        yield check_lock


def _require_finished(name: str, state: SweepState) -> None:
    unevaluated = (trial for trial in state.trials.values() if trial.saved_steps > (trial.output_steps or 0))
    if state.totals.state != "finished":
        cause = "has not finished"
    elif trial := next(unevaluated, None):
        cause = f"trial {trial.number} has a checkpoint that is newer than its model"
    else:
        return
    raise SkysweepError(f"{name}: {cause}, and MLflow stores no checkpoints; resume it, or pass --unfinished")


def _find_superseded(storage: Storage) -> list[str]:
    """Consider only directories that the event log names. Any other may have a model that MLflow never received."""
    state = SweepState.read(storage)
    present = {"/".join(name.split("/")[: 3 if name.startswith("trials/") else 1]) for name in storage.list()}
    present -= {trial.output for trial in state.trials.values()}
    if sum(path.startswith("report-") for path in present) < 2 and not any("/output-" in path for path in present):
        return []  # avoids reading the log
    entries = [entry for entry in read_entries(storage, state.segments) if entry.folder]
    latest = {entry.run: entry.folder for entry in entries}
    return sorted(present & {str(entry.folder) for entry in entries if entry.folder != latest[entry.run]})


def _measure_size(storage: Storage, directories: list[str]) -> int:
    return sum(sum((storage / directory).list_sizes().values()) for directory in directories)
