"""Connecting to Ray: the cluster at `RAY_ADDRESS`, or a private one that only this machine can reach."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from ...core.errors import SkysweepError
from ..telemetry import OFFLINE_ENV, disable_telemetry
from .environment import set_environment
from .internals import patch_private_start, reset_authentication
from .session_cleanup import lock_session

_PRIVATE_ENV = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # selects loopback, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # otherwise Ray writes one to the user's home directory
    "RAY_worker_niceness": "0",  # at Ray's 15, any other program starves the trials
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # hides the GPUs from an actor that requested none
}
_ON_DEMAND_ENV = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_MAX_START_ATTEMPTS = 3
_critical_processes: list[psutil.Process] = []  # of the private Ray, while there is one


def get_cluster_address() -> str | None:
    """Return the address of the user's cluster, if there is one."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    return None if address in ("", "local") else address


def uses_existing_ray() -> bool:
    """Return whether `ray_session` would connect to a cluster or keep a connection, instead of starting Ray."""
    return get_cluster_address() is not None or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def count_local_cpus() -> int:
    """Return the number of CPUs that this process may use, within its container's quota."""
    import joblib

    return joblib.cpu_count()


def check_msgpack() -> None:
    if any(metadata.distributions(name="msgpack-python")):
        raise SkysweepError(
            "msgpack-python, which the airsim package installs, breaks Ray; uninstall it and reinstall msgpack"
        )


def check_ray_is_alive() -> None:
    """Raise if this process's node has exited, after which Ray schedules nothing and reports no error."""
    import ray

    if _critical_processes:
        is_alive = all(map(_get_process_name, _critical_processes))
    else:
        node_id = ray.get_runtime_context().get_node_id()
        is_alive = any(node["Alive"] and node["NodeID"] == node_id for node in ray.nodes())
    if not is_alive:
        raise SkysweepError("Ray's node on this machine has ended; run the same command again to resume")


@contextlib.contextmanager
def ray_session(cpus: int | None = None) -> Iterator[None]:
    """Connect to Ray within the block. A private Ray offers `cpus`, by default the machine's, and leaves no process.

    A caller that is connected to Ray already keeps its connection.
    """
    disable_telemetry()
    check_msgpack()
    import ray

    if ray.is_initialized():
        yield
    elif address := get_cluster_address():
        with _connect_to_cluster(address):
            yield
    else:
        with _run_private_ray(cpus or count_local_cpus()):
            yield


def make_loopback_environment(home_directory: Path) -> dict[str, str]:
    """Return the variables under which `ray start --head` and its clients stay on loopback and send nothing.

    A head node queries cloud metadata addresses unless its home directory has a launcher's config file, so
    `home_directory` replaces that directory.
    """
    home_directory.mkdir(parents=True, exist_ok=True)
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}\n")
    return OFFLINE_ENV | _PRIVATE_ENV | {"HOME": str(home_directory), "RAY_USAGE_STATS_REPORT_URL": "disabled:"}


def _init_ray(address: str, **options: Any) -> None:
    import ray

    reset_authentication()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    ray.init(address, logging_level=logging.ERROR, **options)
    if callable(on_sigterm) and signal.getsignal(signal.SIGTERM) is not on_sigterm:
        signal.signal(signal.SIGTERM, on_sigterm)


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    import ray

    if "://" in address:
        raise SkysweepError(f"RAY_ADDRESS={address}: expected the head's host:port; use `skysweep submit` for a URL")
    try:
        if address != "auto":  # Ray itself would retry for minutes
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 6379), timeout=10).close()
        _init_ray(address)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise SkysweepError(f"RAY_ADDRESS={address}: cannot connect ({cause}); correct it or unset it") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _run_private_ray(cpus: int) -> Iterator[None]:
    import ray

    short_paths = {"RAY_TMPDIR": os.environ.get("RAY_TMPDIR", "/tmp")}  # for its sockets
    with set_environment(_PRIVATE_ENV | _ON_DEMAND_ENV | short_paths):
        started = _start_private_ray(cpus)
        _critical_processes[:] = [
            process for process in started if _get_process_name(process) in ("raylet", "gcs_server")
        ]
        try:
            with lock_session(ray.get_runtime_context().get_session_name()):
                yield
        finally:
            _critical_processes.clear()
            _kill_private_ray(started)
    reset_authentication()


def _start_private_ray(cpus: int, remaining_attempts: int = _MAX_START_ATTEMPTS) -> set[psutil.Process]:
    driver = psutil.Process()
    earlier_children = set(driver.children())
    try:
        with patch_private_start():
            _init_ray("local", num_cpus=cpus, include_dashboard=False, log_to_driver=False)
    except BaseException as error:  # Ray raises a bare `Exception` when the machine is too busy
        _kill_private_ray(set(driver.children()) - earlier_children)
        if not isinstance(error, Exception):
            raise
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        if remaining_attempts == 1:
            raise SkysweepError(
                f"Ray did not start in {_MAX_START_ATTEMPTS} attempts: {cause}; see `skysweep doctor`"
            ) from error
        print(f"Ray did not start ({cause}); retrying", file=sys.stderr)
        return _start_private_ray(cpus, remaining_attempts - 1)
    return set(driver.children()) - earlier_children


def _get_process_name(process: psutil.Process) -> str | None:
    """Return None if `process` has exited."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return None if process.status() == psutil.STATUS_ZOMBIE else process.name()
    return None


def _kill_private_ray(started: set[psutil.Process]) -> None:
    """Ray's agents and workers outlive `ray.shutdown` by seconds, so they are killed here."""
    import ray

    descendants = []
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants += process.children(recursive=True)
    ray.shutdown()
    for process in [*started, *descendants]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
