"""Replicating an event log to MLflow. Each part of each run has its own queue, so a rejected one delays no other."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from ...core.errors import SkysweepError
from ..storage import Storage
from .client import OutageError, get_tracking_uri, is_direct_store, translate_errors
from .event_log import PARENT, Entry, read_segments
from .registry import register_models
from .sweep_runs import ARTIFACTS, PARTS, REGISTRY, RESULTS, SweepRuns
from .sync_status import SyncStatus

_SEGMENTS_PER_BATCH = 20
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 5.0, 300.0
_SENDERS = {RESULTS: SweepRuns.send_results, ARTIFACTS: SweepRuns.send_artifacts, REGISTRY: register_models}
QueueId = tuple[str, str]  # (part, run key)


class _Backlog:
    """The entries that have been read from the event log but not yet written to MLflow."""

    def __init__(self, runs: SweepRuns, resend: Iterable[QueueId]) -> None:
        self.runs, self._resend, self._initial_count = runs, set(resend), runs.synced_count
        self.read_count = self.offered_count = 0 if self._resend else runs.synced_count  # in segments
        self.queues: dict[QueueId, list[tuple[int, Entry]]] = defaultdict(list)  # with each entry's segment index
        self.rejections: dict[QueueId, tuple[str, float]] = {}  # error message and retry delay
        self.retry_times: dict[QueueId, float] = {}

    def read_batch(self, end: int | None) -> None:
        for segment in itertools.islice(read_segments(self.runs.storage, self.read_count, end), _SEGMENTS_PER_BATCH):
            for entry in segment.entries:
                for part in itertools.compress(PARTS, (True, entry.texts or entry.folder, entry.team)):
                    offset = max(self._initial_count, self.runs.offsets.get(queue_id := (part, entry.run), 0))
                    is_parked = entry.run in self.runs.deleted and self.queues[queue_id]  # reread after a restore
                    if (self.read_count >= offset or queue_id in self._resend) and not is_parked:
                        self.queues[queue_id].append((self.read_count, entry))
            self.read_count += 1

    def count_synced_segments(self, excluded_runs: Iterable[str] = ()) -> int:
        heads = (queue[:1] for (_, key), queue in self.queues.copy().items() if key not in excluded_runs)
        return min([self.offered_count, *(index for head in heads for index, _ in head)])

    def send_part(self, part: str, end: int) -> int:
        """Send the entries of `part` in the segments before `end`. Return the number of runs that accepted theirs."""
        keys = [key for (queue_part, key), queue in self.queues.copy().items() if queue and queue_part == part]
        if part == RESULTS and PARENT in keys and PARENT not in self.runs.infos:
            self.runs.create_run(self.queues[part, PARENT][0][1])
        with ThreadPoolExecutor(1 if is_direct_store(get_tracking_uri()) else 4) as pool:
            count = sum(pool.map(lambda key: key != PARENT and self._send_queue((part, key), end), keys))
        return count + self._send_queue((part, PARENT), end)  # last, so that a finished parent has finished children

    def _send_queue(self, queue_id: QueueId, end: int) -> bool:
        (part, key), entries = queue_id, [entry for index, entry in self.queues[queue_id] if index < end]
        if not entries or key in self.runs.deleted or time.monotonic() < self.retry_times.get(queue_id, 0):
            return False
        _, delay_s = self.rejections.pop(queue_id, ("", _MIN_RETRY_DELAY_S))
        try:
            with translate_errors(f"sending {part}"):
                _SENDERS[part](self.runs, entries, end)
        except OutageError:
            raise
        except SkysweepError as error:
            if not self.runs.check_deleted(key):
                self.rejections[queue_id] = str(error), min(2 * delay_s, _MAX_RETRY_DELAY_S)
                self.retry_times[queue_id] = time.monotonic() + delay_s
            return False
        del self.queues[queue_id][: len(entries)]
        return True


class MlflowReplicator:
    """`send_results` and `send_files` may run in one thread each. The other methods need exclusive access."""

    def __init__(self, storage: Storage, sweep_id: str, resend: Iterable[QueueId] = ()) -> None:
        """The queues in `resend` are sent from the start of the log, regardless of their offsets in MLflow."""
        self._storage, self._sweep_id, self._resend = storage, sweep_id, resend
        self._backlog: _Backlog | None = None
        self._end: int | None = None  # the final segment count, once it is known
        self._errors: dict[str, str] = {}  # by part
        self._write_count = 0

    def get_status(self) -> SyncStatus:
        if (backlog := self._backlog) is None:
            return SyncStatus(error=self._get_error())
        runs, error = backlog.runs, self._get_error()
        run_ids = {key: info.run_id for key, info in runs.infos.copy().items()}
        if runs.root_key in runs.deleted:
            error = f"MLflow's run {run_ids[runs.root_key]} is deleted, so results were not recorded in it; restore it"
        segment_count = backlog.count_synced_segments(runs.deleted)
        return SyncStatus(segment_count, error, runs.experiment_id, run_ids, sorted(runs.deleted))

    def send_results(self) -> bool:
        """Send the params, tags and metrics of the next batch of segments. Return whether the log advanced."""
        with self._record_error(RESULTS):
            if self._backlog is None or self._backlog.runs.is_stale:
                self._backlog = _Backlog(SweepRuns(self._storage, self._sweep_id), self._resend)
            backlog, start = self._backlog, self._backlog.offered_count
            if self._end is not None and backlog.runs.synced_count > self._end:
                raise SkysweepError(f"{self._storage.uri}: is older than MLflow's replica; use its latest copy")
            if backlog.read_count == start:  # during an outage the backlog does not grow
                backlog.read_batch(self._end)
            self._write_count += backlog.send_part(RESULTS, backlog.read_count)
            backlog.offered_count = backlog.read_count
            backlog.runs.store_synced_count(backlog.count_synced_segments())
            return backlog.offered_count > start
        return False

    def send_files(self) -> None:
        """Send the artifacts and registered models of the segments that `send_results` has processed."""
        if backlog := self._backlog:
            for part in (ARTIFACTS, REGISTRY):
                with self._record_error(part):
                    self._write_count += backlog.send_part(part, backlog.offered_count)

    def drain(self, segment_count: int, timeout_s: float, on_progress: Callable[[SyncStatus], object]) -> SyncStatus:
        """Send the first `segment_count` segments. Give up after `timeout_s` of errors with no successful write."""
        self._end, deadline = segment_count, time.monotonic() + timeout_s
        if self._backlog and self._backlog.runs.deleted:  # they may have been restored
            self._backlog = None
        while True:
            write_count = self._write_count
            if self._backlog:
                self._backlog.retry_times.clear()
            while self.send_results():
                self.send_files()
                on_progress(self.get_status())
            if RESULTS not in self._errors:
                self.send_files()
                self.send_results()  # stores the synced count that the files have reached
            if self._write_count > write_count:
                deadline = time.monotonic() + timeout_s
            if not self._get_error() or time.monotonic() >= deadline:
                return self.get_status()
            time.sleep(1)

    def _get_error(self) -> str | None:
        rejections = self._backlog.rejections.copy() if self._backlog else {}
        errors = {part: message for (part, _), (message, _) in rejections.items()} | self._errors
        return next((errors[part] for part in PARTS if part in errors), None)

    @contextlib.contextmanager
    def _record_error(self, part: str) -> Iterator[None]:
        try:
            with translate_errors():
                yield
            self._errors.pop(part, None)
        except SkysweepError as error:
            self._errors[part] = str(error)
