"""A `Worker` in a child process, for a run without Ray.

Importing this module is cheap, so that the child can import the trainer's libraries while the config is checked.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ....agents.trial import TrialConfig


class WorkerProcess:
    """The driver's end. The child runs one attempt, and exits with the driver, even after SIGKILL."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet  # discards what the trial prints
        self._connection, child_connection = Pipe()
        output = subprocess.DEVNULL if quiet else 2
        with child_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_connection.fileno())],
                pass_fds=[child_connection.fileno()],
                env={"OPENBLAS_NUM_THREADS": "1"} | os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that Ctrl-C reaches only the driver
            )

    def preload_trainer(self, config: TrialConfig) -> None:
        """Send the first message: the import path, the thread limit that Ray would set, and `config`."""
        from ray import cloudpickle

        self.send((sys.path, max(1, int(config.bundles()[0].get("CPU", 1))), cloudpickle.dumps(config)))

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive_message` reports the exit
            self._connection.send(message)

    def receive_message(self, timeout_s: float) -> Any:
        """Return None after `timeout_s`. Raise `ChildProcessError` if the child has exited."""
        with contextlib.suppress(EOFError, ConnectionError):
            if self._connection.poll(timeout_s):
                return self._connection.recv()
            if self._process.poll() is None:
                return None
        raise ChildProcessError(f"the trial's process exited with status {self._process.wait()}")

    def close(self) -> None:
        if not self._connection.closed:
            self._connection.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _receive_messages(connection: Connection, messages: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            messages.put(connection.recv_bytes())
    os.killpg(0, signal.SIGKILL)  # the driver is dead


def _run_attempt(connection: Connection) -> None:
    messages = queue.SimpleQueue[bytes]()
    threading.Thread(target=_receive_messages, args=(connection, messages), daemon=True).start()
    gc.disable()  # the imports create about a million objects, and almost no garbage
    from ..failures import Failure
    from .worker import Worker

    sys.path[:], thread_count, pickled_config = pickle.loads(messages.get())
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count))
    try:
        pickle.loads(pickled_config).import_trainer()
        gc.freeze()
        gc.enable()
        storage, pickled_attempt = pickle.loads(messages.get())
        with contextlib.closing(Worker(storage)) as worker:
            worker.start_attempt(pickled_attempt)
            while not (message := worker.run_step()).completed:
                connection.send(message)
                while not messages.empty():
                    worker.command = pickle.loads(messages.get())
        connection.send(message)
    except Exception as error:
        connection.send(Failure.from_exception(error, traceback.format_exc()))


if __name__ == "__main__":
    sys.stdout = sys.stderr  # line-buffered, since this process is killed without a flush
    _run_attempt(Connection(int(sys.argv[1])))
