"""The command of a RayJob's submitter pod: `python -m skysweep.cluster.submit.submitter DIRECTORY ENTRYPOINT`.

It submits the mounted archive to the Ray head and prints the job's output. If the head is replaced, it submits the job
again, and the sweep resumes from storage. If the head stays unreachable, this pod fails and the operator retries. A
failure of the job does not fail this pod, because the operator reads the job's status from Ray.

When the RayJob is deleted, the operator stops the sweep and this pod receives SIGTERM. It then submits nothing more,
but follows the sweep until it ends, so that `skysweep stop` can wait for this pod.
"""

import os
import signal
import sys
import time
from pathlib import Path

from ...core.errors import SkysweepError
from .archive import Archive
from .job import NoSuchJobError, UnreachableError
from .ray_job_backend import RayJobBackend, build_job_request


class JobSubmitter:
    def __init__(self, backend: RayJobBackend, job_id: str, command: str, archive: Archive) -> None:
        self._backend, self._job_id, self._command, self._archive = backend, job_id, command, archive
        self._is_terminating = False

    def request_shutdown(self) -> None:
        self._is_terminating = True
        self._backend.reconnect_timeout_s = 0  # a dedicated cluster is deleted with its job

    def run(self) -> None:
        while True:
            self._start_if_absent()
            try:
                for text in self._backend.follow(self._job_id, _log_message):
                    print(text, end="", flush=True)
                return
            except NoSuchJobError:
                _log_message("the head was replaced; resuming the sweep on the new one")

    def _start_if_absent(self) -> None:
        start_time = time.monotonic()
        while True:
            try:
                try:
                    self._backend.job(self._job_id)
                except NoSuchJobError:
                    if self._is_terminating:
                        raise
                    self._backend.start(build_job_request(self._job_id, self._command, {}, {}), self._archive)
                return
            except UnreachableError:
                if time.monotonic() - start_time > self._backend.reconnect_timeout_s:
                    raise
                time.sleep(2)


def _log_message(message: str) -> None:
    print(f"skysweep: {message}", flush=True)


def main(directory: str, command: str) -> None:
    backend = RayJobBackend(
        os.environ["RAY_DASHBOARD_ADDRESS"], reconnect_timeout_s=float(os.environ["SKYSWEEP_RECONNECT_TIMEOUT_S"])
    )
    submitter = JobSubmitter(
        backend, os.environ["RAY_JOB_SUBMISSION_ID"], command, Archive.from_chunks(Path(directory))
    )
    signal.signal(signal.SIGTERM, lambda *_: submitter.request_shutdown())
    try:
        submitter.run()
    except SkysweepError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
