"""Ray's `JobSubmissionClient`, with a timeout on each call and its exceptions converted to `SkysweepError`."""

import asyncio
import logging
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

import aiohttp
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from ...core.errors import SkysweepError
from ..ray.environment import set_environment
from .job import UnreachableError, get_last_line

TIMEOUT_S = 20
_ADDRESS_VARIABLE = "RAY_API_SERVER_ADDRESS"


class NotFoundError(SkysweepError):
    pass


class RayClient:
    def __init__(self, address: str) -> None:
        self._address = (address if "://" in address else f"http://{address}").rstrip("/")
        if not self._address.startswith(("http://", "https://")):
            raise SkysweepError(f"--ray: expected a job server's URL, such as http://HOST:8265, got {address!r}")
        self._client: JobSubmissionClient | None = None
        for module in ("dashboard_sdk", "job.sdk"):  # they log every upload and closed socket
            logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.WARNING)

    def __str__(self) -> str:
        return f"Ray at {self._address}"

    def call[T](self, request: Callable[[JobSubmissionClient], T], timeout_s: float = TIMEOUT_S) -> T:
        try:
            client = self._client = self._client or self._connect()
            return _call_with_timeout(timeout_s, lambda: request(client))
        except AuthenticationError:
            cause = "rejected the token" if _read_token() else "requires a token"
            hint = "set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's"
            raise SkysweepError(f"{self}: {cause}; {hint}") from None
        except (ConnectionError, TimeoutError, requests.RequestException) as error:
            raise UnreachableError(
                f"{self}: no response ({type(error).__name__}); check the address, whose port is usually 8265"
            ) from None
        except RuntimeError as error:  # the client raises this for every status other than 200
            if not (match := re.match(r"Request failed with status code (\d+): (.*)\.", str(error), re.DOTALL)):
                raise
            status = int(match[1])
            error_type = NotFoundError if status == 404 else UnreachableError if status >= 500 else SkysweepError
            raise error_type(f"{self}: returned HTTP {status}: {get_last_line(match[2])}") from None

    def stream_logs(self, job_id: str) -> Iterator[str]:
        """Yield the job's output from its start, and an empty string after each `TIMEOUT_S` without output."""
        stream = self.call(lambda client: client.tail_job_logs(job_id))
        with asyncio.Runner() as runner:
            while True:
                task = runner.get_loop().create_task(_read_next(stream))
                while not runner.run(asyncio.wait([task], timeout=TIMEOUT_S))[0]:
                    yield ""
                try:
                    if (text := task.result()) is None:
                        return
                except (aiohttp.ClientError, OSError, RuntimeError) as error:
                    raise UnreachableError(f"{self}: the log stream was interrupted ({type(error).__name__})") from None
                yield text

    def _connect(self) -> JobSubmissionClient:
        """Send the token only if the server requires one, because a server without authentication rejects it."""
        try:
            return self._connect_with({"Authorization": ""})  # keeps the client from adding a token
        except AuthenticationError:
            if not (token := _read_token()):
                raise
            return self._connect_with({"Authorization": f"Bearer {token}"})

    def _connect_with(self, headers: dict[str, str]) -> JobSubmissionClient:
        # The client prefers this variable, and then RAY_ADDRESS, to its `address` argument.
        try:
            with set_environment({_ADDRESS_VARIABLE: self._address}):
                return _call_with_timeout(TIMEOUT_S, lambda: JobSubmissionClient(self._address, headers=headers))
        except RuntimeError, KeyError, TypeError, requests.JSONDecodeError:
            raise SkysweepError(f"{self._address}: is not Ray's job server, whose port is usually 8265") from None


def _call_with_timeout[T](timeout_s: float, function: Callable[[], T]) -> T:
    """Ray's client has no timeout, so a call to a lost head node would block indefinitely."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result(timeout_s)


async def _read_next(stream: AsyncIterator[str]) -> str | None:
    return await anext(stream, None)


def _read_token() -> str:
    """Read the token from the same sources as Ray's command line."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    configured_path = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(configured_path or "~/.ray/auth_token").expanduser()
    return path.read_text("utf-8-sig").strip() if configured_path or path.is_file() else ""
