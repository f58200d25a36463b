"""Submitting, following and stopping sweeps on a Ray job server."""

import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ray.job_submission import JobDetails, JobSubmissionClient, JobType

from ...core.errors import SkysweepError
from ..tracking.credentials import has_credentials
from .archive import Archive
from .job import (
    Job,
    NoSuchJobError,
    Notify,
    UnreachableError,
    build_entrypoint,
    get_last_line,
    make_active_job_error,
    wait_until,
)
from .ray_job_client import NotFoundError, RayClient

SUBMIT_TIMEOUT_S = 300
STOP_GRACE_S = 60
RECONNECT_TIMEOUT_S = 60
_ID_REUSE_DELAY_S = 7  # Ray monitors an ended job for about 3 s, and then fails any job with the same id
_MAX_CLOCK_SKEW_S = 300
# The job inherits these from the submitter unless the cluster sets them.
_INHERITED_VARIABLES = ("MLFLOW_TRACKING_URI", "SKYSWEEP_STORAGE")


class RayJobBackend:
    def __init__(
        self, address: str, env: Mapping[str, str] | None = None, reconnect_timeout_s: float = RECONNECT_TIMEOUT_S
    ) -> None:
        """`reconnect_timeout_s` limits how long `follow` waits for an unresponsive head node."""
        self._ray = RayClient(address)
        self._env = dict(env or {})
        self.reconnect_timeout_s = reconnect_timeout_s

    def __str__(self) -> str:
        return str(self._ray)

    def check(self) -> str:
        self._ray.call(JobSubmissionClient.get_version)
        return f"{self}, accepts jobs"

    def check_fit(self, experiment: object) -> None:
        """The job checks its resources itself when it starts."""

    def submit(self, name: str, archive: Archive, dry_run: bool = False) -> list[dict[str, Any]]:
        # With a shared file system, this finds `skysweep` even if Ray was started outside the virtual environment.
        env = {"PATH": f"${{PATH}}{os.pathsep}{Path(sys.executable).parent}"}
        env |= dict.fromkeys(self._env, "(hidden)") if dry_run else self._env
        request = build_job_request(name, build_entrypoint(name, archive), env, _get_inherited_variables())
        if dry_run:
            return [request]
        self._release_name(name)
        self.start(request, archive)
        return []

    def start(self, request: dict[str, Any], archive: Archive) -> None:
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "job.zip")).write_bytes(archive.to_zip())
            arguments = request | {"runtime_env": request["runtime_env"] | {"working_dir": str(path)}}
            self._ray.call(lambda client: client.submit_job(**arguments), SUBMIT_TIMEOUT_S)

    def job(self, name: str) -> Job:
        try:
            details = self._ray.call(lambda client: client.get_job_info(_quote_job_id(name)))
        except NotFoundError:
            raise NoSuchJobError(f"{name}: no such sweep on {self}; `skysweep status` lists them") from None
        if not _is_sweep(details):
            raise SkysweepError(f"{name}: names a job on {self} that is not a sweep; choose another name")
        return _to_job(details)

    def jobs(self) -> list[Job]:
        return [_to_job(details) for details in self._ray.call(JobSubmissionClient.list_jobs) if _is_sweep(details)]

    def read_logs(self, name: str) -> Iterator[str]:
        self.job(name)
        yield self._ray.call(lambda client: client.get_job_logs(_quote_job_id(name)), SUBMIT_TIMEOUT_S)

    def follow(self, name: str, notify: Notify) -> Iterator[str]:
        self.job(name)
        yielded_length, last_response_time = 0, time.monotonic()
        while True:
            try:
                has_ended = self.job(name).has_ended
                last_response_time = time.monotonic()
                read_length = 0
                # Both sources start at the beginning of the log.
                for text in self.read_logs(name) if has_ended else self._stream_logs(name):
                    read_length += len(text)
                    if read_length > yielded_length:
                        yield text[yielded_length - read_length :]
                        yielded_length = read_length
                    last_response_time = time.monotonic()
                if has_ended:
                    return
            except UnreachableError:
                if time.monotonic() - last_response_time > self.reconnect_timeout_s:
                    raise UnreachableError(
                        f"{self}: no response for {self.reconnect_timeout_s:g} s; check the head node"
                    ) from None
                notify(f"lost the connection to {self}; retrying")
                time.sleep(2)

    def stop(self, name: str) -> None:
        self._ray.call(lambda client: client.stop_job(_quote_job_id(name)))
        if not wait_until(lambda: self.job(name).has_ended, 2 * STOP_GRACE_S):
            raise SkysweepError(
                f"{name}: still runs on {self} {2 * STOP_GRACE_S} s after the stop request; see Ray's dashboard"
            )

    def _release_name(self, name: str) -> None:
        """Delete an ended job of this name. The name is the job id, which the server requires to be unique."""
        try:
            job = self.job(name)
        except NoSuchJobError:
            return
        if not job.has_ended:
            raise make_active_job_error(job, self)
        if job.ended and time.time() - datetime.fromisoformat(job.ended).timestamp() < _MAX_CLOCK_SKEW_S:
            time.sleep(_ID_REUSE_DELAY_S)
        self._ray.call(lambda client: client.delete_job(_quote_job_id(name)))

    def _stream_logs(self, name: str) -> Iterator[str]:
        for text in self._ray.stream_logs(_quote_job_id(name)):
            if not text and self.job(name).has_ended:  # the socket is also idle if the head node is lost
                return
            yield text


def build_job_request(job_id: str, command: str, env: dict[str, str], inherited: dict[str, str]) -> dict[str, Any]:
    """Return the arguments of `submit_job`, without `working_dir`."""
    defaults = "".join(f'export {key}="${{{key}:-$SUBMITTER_{key}}}"; ' for key in inherited)
    env = env | {f"SUBMITTER_{key}": value for key, value in inherited.items()}
    return {
        "submission_id": job_id,
        # Without `exec`, a stop kills the shell first. No process in a pod reaps its child, so Ray would wait.
        "entrypoint": f"{defaults}exec {command}",
        "metadata": {"created_by": "skysweep"},
        # Ray's default of 3 s is too short to save the trials and flush their results.
        "runtime_env": {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_GRACE_S), **env}},
    }


def _get_inherited_variables() -> dict[str, str]:
    """Anyone who can list the server's jobs can read these, so a URI with credentials is omitted."""
    values = {key: os.environ.get(key, "") for key in _INHERITED_VARIABLES}
    for key in [key for key, value in values.items() if has_credentials(value)]:
        logging.getLogger(__name__).warning("%s contains credentials, so it is not sent; the head's value applies", key)
        del values[key]
    return {
        key: value if re.match(r"[a-z][\w+.-]*:|databricks$", value) else str(Path(value).expanduser().absolute())
        for key, value in values.items()
        if value
    }


def _quote_job_id(name: str) -> str:
    """Ray's client does not escape the job id in URLs."""
    return quote(name, safe="")


def _is_sweep(details: JobDetails) -> bool:
    return details.type == JobType.SUBMISSION and (details.metadata or {}).get("created_by") == "skysweep"


def _to_job(details: JobDetails) -> Job:
    state: Any = details.status.value.lower()
    started, ended = (
        datetime.fromtimestamp(ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if ms else None
        for ms in (details.start_time, details.end_time)
    )
    detail = get_last_line(details.message) if state in ("pending", "failed") else ""
    return Job(str(details.submission_id), state, detail, started, ended)
