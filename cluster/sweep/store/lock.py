"""A heartbeat lock that admits one driver for each sweep.

S3 has no lock, so each driver periodically rewrites its own file, and acquires the lock once no other file changes.
Clocks are never compared between machines.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from typing import Any, Self

import psutil

from ....core.errors import SkysweepError
from ...storage import Storage, StorageError
from .sweep_manifest import MANIFEST, make_missing_sweep_error

STOP_REQUEST = "stop.json"
HEARTBEAT_INTERVAL_S = 1.0
EXPIRY_S = 12.0


class SweepLock:
    def __init__(self, storage: Storage) -> None:
        self.stop_requested = False
        self._storage, self._lock_directory = storage, storage / "claims"
        self._name = f"{uuid.uuid4().hex}.json"
        self._record = {"host": socket.gethostname(), "space": _get_pid_namespace(), "pid": os.getpid(), "held": False}
        self._heartbeat_count = 0
        self._is_lost = False
        self._stale_stop_request: bytes | None = None
        self._lock = threading.Lock()
        self._released = threading.Event()

    def __enter__(self) -> Self:
        try:
            self._stale_stop_request = self._storage.read(STOP_REQUEST)  # addressed to an earlier driver
            self._write_heartbeat()
            self._wait_for_other_drivers()
            self._poll_stop_request()
            self._record["held"] = True
            self._write_heartbeat()
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._run_heartbeat_loop, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, contextlib.suppress(StorageError):
            self._released.set()
            self._lock_directory.delete(self._name)

    def check(self) -> None:
        """Raise if the sweep's directory is missing, or if this driver was suspended and another acquired the lock."""
        self._write_heartbeat()
        if self._is_lost and self._storage.read(MANIFEST) is None:
            raise make_missing_sweep_error(self._storage)
        if self._is_lost:
            raise SkysweepError(f"{self._storage.uri}: another driver has acquired this sweep; use that one")

    def _write_heartbeat(self) -> None:
        with self._lock:
            self._is_lost = self._is_lost or (
                self._heartbeat_count > 0 and self._lock_directory.read(self._name) is None
            )
            if not (self._is_lost or self._released.is_set()):
                self._lock_directory.write_json(
                    self._name, self._record | {"beat": self._heartbeat_count, "time": time.time()}
                )
                self._heartbeat_count += 1

    def _poll_stop_request(self) -> None:
        self.stop_requested |= self._storage.read(STOP_REQUEST) not in (None, self._stale_stop_request)

    def _run_heartbeat_loop(self) -> None:
        while not self._released.wait(HEARTBEAT_INTERVAL_S):
            with contextlib.suppress(StorageError):  # the journal gets the same error, and reports it
                self._poll_stop_request()
                self._write_heartbeat()

    def _wait_for_other_drivers(self) -> None:
        first_seen: dict[str, tuple[dict[str, Any], float]] = {}
        while others := {
            name: other for name, other in _read_records(self._lock_directory).items() if name != self._name
        }:
            for name, other in others.items():
                previous, unchanged_since = first_seen.setdefault(name, (other, time.monotonic()))
                if other != previous and (other["held"] or name < self._name):  # the lower name wins a tie
                    raise SkysweepError(
                        f"{self._storage.uri}: is in use by process {other['pid']} on {other['host']}; "
                        "stop it with `skysweep stop`, or choose another --name"
                    )
                if other != previous:
                    first_seen[name] = (other, time.monotonic())
                elif _is_dead_local_process(other) or time.monotonic() - unchanged_since > EXPIRY_S:
                    self._lock_directory.delete(name)
            time.sleep(HEARTBEAT_INTERVAL_S / 4)
            self._write_heartbeat()
        self.check()


def request_stop(storage: Storage) -> None:
    """Each request has a new id, by which a starting driver distinguishes it from a stale one."""
    storage.write_json(STOP_REQUEST, {"id": uuid.uuid4().hex})


def has_live_driver(storage: Storage) -> bool:
    """For display only: this compares clocks between machines, because it must return immediately."""
    records = _read_records(storage / "claims").values()
    return any(not _is_dead_local_process(record) and time.time() - record["time"] < EXPIRY_S for record in records)


def _read_records(directory: Storage) -> dict[str, dict[str, Any]]:
    return {
        name: record for name in directory.list() if name.endswith(".json") and (record := directory.read_json(name))
    }


def _get_pid_namespace() -> str:
    """Return an id that two processes share only if their PIDs are comparable, unlike containers on one host."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {round(psutil.boot_time())} {namespace}"


def _is_dead_local_process(record: dict[str, Any]) -> bool:
    try:
        return (
            record["space"] == _get_pid_namespace() and psutil.Process(record["pid"]).status() == psutil.STATUS_ZOMBIE
        )
    except psutil.NoSuchProcess:
        return True
