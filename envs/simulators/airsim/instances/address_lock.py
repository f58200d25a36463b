"""Exclusive use of a running AirSim, which has no sessions of its own.

A file lock excludes other runs on this machine. Runs on other machines see a marker object in the level, whose scale
changes with each heartbeat. A marker that has stopped changing belongs to a run that has died, and is removed.
"""

import fcntl
import itertools
import os
import secrets
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from .....core.errors import SkysweepError
from ...pooled.instance import InstanceError
from ..client.api import AirSimClient
from ..client.mesh_assets import choose_any_asset
from ..client.rpc import RpcError
from ..config import AirSimConfig, split_address
from ..protocol.poses import make_pose, make_vector

HEARTBEAT_S, EXPIRY_S = 0.5, 5.0
_MARKER_PREFIX = "skysweeplock_"  # distinct from the prefix of the objects that a new session removes
_MARKER_POSITION, _MARKER_SCALE = (-3000, 0, -5000), 0.01


class AddressInUseError(SkysweepError):
    """Another run holds the lock."""


class AddressLock:
    def __init__(self, address: str, config: AirSimConfig) -> None:
        self._address, self._config = address, config
        self._descriptor: int | None = None
        self._heartbeat: tuple[threading.Thread, threading.Event] | None = None

    def acquire(self) -> None:
        """Take the lock, or raise `AddressInUseError`. Call it again after the server has restarted."""
        self._descriptor = self._descriptor or self._lock_file()
        self._stop_heartbeat()
        with AirSimClient(self._address, self._config.timeout_s) as client, suppress(RpcError):
            if asset := choose_any_asset(self._config.assets, client.call("simListAssets")):
                request = asset, make_pose(_MARKER_POSITION), make_vector([_MARKER_SCALE] * 3), False, False
                marker = client.call("simSpawnObject", f"{_MARKER_PREFIX}{secrets.token_hex(8)}_", *request)
                stopped = threading.Event()
                self._heartbeat = (
                    threading.Thread(None, self._send_heartbeats, None, (marker, stopped), daemon=True),
                    stopped,
                )
                self._heartbeat[0].start()
                # The marker is published first, so that of two simultaneous runs at least one sees the other.
                for other in set(client.call("simListSceneObjects", f"{_MARKER_PREFIX}.*")) - {marker}:
                    self._wait_for_expiry(client, other)

    def close(self) -> None:
        self._stop_heartbeat()
        if self._descriptor:
            os.close(self._descriptor)
            self._descriptor = None

    def _lock_file(self) -> int:
        host, port = split_address(self._address)
        with suppress(OSError):
            host = socket.gethostbyname(host)
        path = Path(tempfile.gettempdir(), f"skysweep-airsim-{host}-{port}.lock")
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | (0 if path.exists() else os.O_CREAT), 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise self._create_error("this") from None
        return descriptor

    def _wait_for_expiry(self, client: AirSimClient, marker: str) -> None:
        first_scale, deadline = client.call("simGetObjectScale", marker), time.monotonic() + EXPIRY_S
        while time.monotonic() < deadline and (scale := client.call("simGetObjectScale", marker))["x_val"]:
            if scale != first_scale:
                self.close()
                raise self._create_error("another")
            time.sleep(HEARTBEAT_S / 5)
        client.call("simDestroyObject", marker)

    def _send_heartbeats(self, marker: str, stopped: threading.Event) -> None:
        with suppress(InstanceError), AirSimClient(self._address, self._config.timeout_s) as client:
            for multiplier in itertools.cycle(range(2, 50)):
                if stopped.wait(HEARTBEAT_S):
                    break
                client.call("simSetObjectScale", marker, make_vector([multiplier * _MARKER_SCALE] * 3))
            client.call("simDestroyObject", marker)

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            (thread, stopped), self._heartbeat = self._heartbeat, None
            stopped.set()
            thread.join()

    def _create_error(self, machine: str) -> AddressInUseError:
        return AddressInUseError(
            f"AirSim at {self._address} is in use by another run on {machine} machine; wait, or use another address"
        )
