"""The subprocess that replicates a running sweep to MLflow, so that training never blocks on it or shares its GIL."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict

from ..gc_tuning import defer_garbage_collection
from ..storage import Storage, open_storage
from .store_record import record_store
from .sync_status import SyncStatus

_POLL_INTERVAL_S = 5
_DRAIN_TIMEOUT_S = 10


class SyncProcess:
    """The driver's handle. The subprocess is restarted if it dies, and exits with the driver, even after SIGKILL."""

    def __init__(self, storage: Storage, sweep_id: str) -> None:
        record_store(storage)
        self.status, self._storage = SyncStatus(), storage
        self._command = [sys.executable, "-P", "-m", __name__, storage.uri, sweep_id]
        self._is_closing, self._lock = False, threading.Lock()
        self._process = self._start_process()
        self._reader = threading.Thread(target=self._read_statuses, daemon=True)
        self._reader.start()

    def finish(self, segment_count: int) -> SyncStatus:
        """Block until MLflow has `segment_count` segments, or has failed for `_DRAIN_TIMEOUT_S`."""
        with self._lock, contextlib.suppress(BrokenPipeError, ValueError):  # a dead subprocess's stdin may be closed
            self._is_closing = True
            assert self._process.stdin
            self._process.stdin.write(b"%d\n" % segment_count)
        self._reader.join()
        if self.status.segments < segment_count:
            self.status.error = self.status.error or "the process that writes to MLflow exited early"
        record_store(self._storage, next(iter(self.status.run_ids.values()), None))
        return self.status

    def close(self) -> None:
        with self._lock:
            self._is_closing = True
            self._process.kill()
        self._reader.join()

    def _start_process(self) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE  # the new session keeps Ctrl-C from reaching the subprocess
        return subprocess.Popen(self._command, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True)

    def _read_statuses(self) -> None:
        while True:
            with self._process as process:
                assert process.stdout
                for line in process.stdout:
                    self.status = SyncStatus(**json.loads(line))
            with self._lock:
                if self._is_closing:
                    return
                time.sleep(1)
                self._process = self._start_process()


def main(storage_uri: str, sweep_id: str) -> None:
    """Replicate until the final segment count arrives on standard input. Write each status to standard output."""
    output = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    is_finishing, final_counts = threading.Event(), []

    def read_input() -> None:
        for line in sys.stdin:
            final_counts.append(int(line))
            is_finishing.set()
        os._exit(1)  # the driver has exited, and its successor must be the only writer

    def write_progress(status: SyncStatus) -> None:
        print(json.dumps({"segments": status.segments, "error": status.error}), file=output)

    def poll_log(send: Callable[[], bool | None], on_sent: Callable[[], object]) -> None:
        while not is_finishing.is_set():
            has_more = send()
            on_sent()
            is_finishing.wait(0 if has_more else _POLL_INTERVAL_S)

    threading.Thread(target=read_input, daemon=True).start()
    from .replicator import MlflowReplicator

    replicator = MlflowReplicator(open_storage(storage_uri), sweep_id)
    file_thread = threading.Thread(target=poll_log, args=(replicator.send_files, lambda: None), daemon=True)
    file_thread.start()  # a slow artifact store must not delay metrics
    poll_log(replicator.send_results, lambda: write_progress(replicator.get_status()))
    file_thread.join()
    print(json.dumps(asdict(replicator.drain(final_counts[0], _DRAIN_TIMEOUT_S, write_progress))), file=output)
    os._exit(0)  # skips the slow interpreter shutdown


if __name__ == "__main__":
    defer_garbage_collection()
    main(*sys.argv[1:])
