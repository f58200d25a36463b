"""Running an MLflow server on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from http.client import HTTPConnection, HTTPException

from ...core.errors import SkysweepError
from ..telemetry import OFFLINE_ENV
from .credentials import redact_credentials

_START_TIMEOUT_S = 300


@contextlib.contextmanager
def run_mlflow_server(store_uri: str, port: int, options: Sequence[str] = ()) -> Iterator[subprocess.Popen[bytes]]:
    """Start a server for the backend store `store_uri`, wait until it is healthy, and kill it on exit."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise SkysweepError(f"port {port}: {os.strerror(error.errno or 0)}; choose another with --port") from None
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), *options]
    env = OFFLINE_ENV | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | os.environ
    env["MLFLOW_BACKEND_STORE_URI"] = store_uri  # other users can read a command line, and so its password
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as directory:
        server = subprocess.Popen(command, env=env, cwd=directory, stdout=log, stderr=log, start_new_session=True)
        try:
            deadline = time.monotonic() + _START_TIMEOUT_S
            while not _is_healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SkysweepError(
                        f"MLflow's server did not start: {redact_credentials(log.read()).strip()[-300:]}"
                    )
                time.sleep(0.2)
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # its stores are transactional, and its workers exit slowly
            server.wait()


def _is_healthy(port: int) -> bool:
    with contextlib.suppress(OSError, HTTPException), contextlib.closing(HTTPConnection("127.0.0.1", port, 5)) as http:
        http.request("GET", "/health")
        return http.getresponse().status == 200
    return False
