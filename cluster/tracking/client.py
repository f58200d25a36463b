"""Connecting to MLflow: the store at `MLFLOW_TRACKING_URI`, or SQLite in `SKYSWEEP_HOME`."""

import contextlib
import functools
import heapq
import itertools
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, unquote

from ...core.errors import SkysweepError
from ...core.paths import get_data_directory
from ..telemetry import disable_telemetry
from .credentials import redact_credentials

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_CLIENT_ENV = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # retrying `runs/create` could duplicate a run
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
}
_PAGE_SIZE = 200
_MAX_EXPERIMENTS_PER_SEARCH = 100  # the limit on Databricks
_DATABASE_TIMEOUT_S = 10
_RATE_LIMITED = re.compile(r"too many 429|error code 429|429 Client Error|REQUEST_LIMIT_EXCEEDED|RESOURCE_EXHAUSTED")
_RATE_LIMIT_DELAYS_S = (0.25, 0.5, 1, 2, 4, 8, 16, 16, 16)  # the sum exceeds a minute, the usual quota window
_OUTAGE_MESSAGES = {
    r"(code|status|error:?) 401\b|\b401 Client|UNAUTHENTICATED|not authenticated": (
        "authentication failed; set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
    ),
    r"NewConnectionError|NameResolutionError|Connection aborted": (
        "cannot be reached; start the server or correct MLFLOW_TRACKING_URI"
    ),
    r"timeout exception|TimeoutError|too many 50[234] ": "timed out or is unavailable; see the server's log",
    _RATE_LIMITED.pattern: "rejected requests with HTTP 429 for a minute; raise the server's rate limit",
}


class OutageError(SkysweepError):
    """MLflow is unavailable, so requests for other runs would fail too."""


def get_tracking_uri() -> str:
    return (
        os.environ.get("MLFLOW_TRACKING_URI", "").strip()
        or f"sqlite:///{quote(str(get_data_directory() / 'mlflow.db'))}"
    )


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_direct_store(uri: str) -> bool:
    """Return whether `uri` is a database or a directory, which the client writes to without a server."""
    scheme = re.match(r"([a-z][a-z0-9.-]*)(\+\w+)?:", uri)
    return scheme[1] in ("sqlite", "postgresql", "mysql", "mssql", "file") if scheme else not _is_databricks(uri)


def _is_databricks(uri: str) -> bool:
    return uri.partition(":")[0] == "databricks"


def get_sqlite_path(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix("sqlite:///"))) if uri.startswith("sqlite:///") and "?" not in uri else None


def find_experiment(client: MlflowClient) -> str:
    """Return the id of the experiment `MLFLOW_EXPERIMENT_NAME`, creating it if it does not exist."""
    name, uri = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "skysweep", get_tracking_uri()
    if _is_databricks(uri) and not name.startswith("/"):
        raise SkysweepError(
            f"Databricks expects an experiment path, got {name!r}; set MLFLOW_EXPERIMENT_NAME to /Users/YOU/skysweep"
        )
    if (experiment := client.get_experiment_by_name(name)) is None:
        # Without a server, MLflow's default artifact location is under the working directory.
        artifact_uri = (get_data_directory() / "artifacts").as_uri() if is_direct_store(uri) else None
        return client.create_experiment(name, artifact_uri, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        raise SkysweepError(f"MLflow's experiment {name} is deleted; restore it or set MLFLOW_EXPERIMENT_NAME")
    return experiment.experiment_id


def format_runs_url(server_url: str, experiment_id: str | None, run_id: str | None = None) -> str:
    """Return the URL of a run or an experiment. Without `workflowType`, MLflow opens its view for language models."""
    path = "/".join(filter(None, ["experiments", experiment_id, experiment_id and "runs", run_id]))
    return f"{redact_credentials(server_url).rstrip('/')}/#/{path}?workflowType=machine_learning"


def connect(uri: str | None = None) -> MlflowClient:
    """Return a client that fails immediately if the store is down, and retries rate-limited calls."""
    disable_telemetry()
    os.environ.update(_CLIENT_ENV)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    uri = uri or get_tracking_uri()
    if (path := get_sqlite_path(uri)) and not path.exists():
        _create_database(path)
    elif path or uri.startswith(("postgresql", "mysql", "mssql")):
        _check_database(uri)
    return cast(MlflowClient, _RetryingClient(MlflowClient(uri)))


class _RetryingClient:
    """Retries rate-limited calls. MLflow's own retries would also block for minutes on a server that is down.

    The entire call is retried, so callers limit each call to one batch or one file.
    """

    def __init__(self, client: object) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        return functools.partial(_call_with_retries, attribute) if callable(attribute) else attribute


def _call_with_retries(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    for delay_s in _RATE_LIMIT_DELAYS_S:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not _RATE_LIMITED.search(f"{error} {error.__cause__}"):
                raise
        time.sleep(delay_s)
    return function(*args, **kwargs)


def _check_database(uri: str) -> None:
    """Open one connection, because MLflow retries a failed one for over a minute and has no option to disable that."""
    import sqlalchemy

    options = {"connect_timeout": _DATABASE_TIMEOUT_S} if re.match(r"postgresql(\+psycopg2?)?:|mysql", uri) else {}
    sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=options).connect().close()


def _create_database(path: Path) -> None:
    """Create the database atomically, because MLflow cannot open one whose schema is incomplete."""
    from mlflow import MlflowClient

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory, tempfile.NamedTemporaryFile(dir=path.parent) as copy:
        MlflowClient(f"sqlite:///{quote(directory)}/new.db").search_experiments(max_results=1)
        shutil.copy(f"{directory}/new.db", copy.name)  # MLflow keeps the original open
        os.fsync(copy.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(copy.name, path)


@contextlib.contextmanager
def translate_errors(operation: str = "") -> Iterator[None]:
    """Convert any exception of MLflow, its database or its artifact store to a one-line `SkysweepError`."""
    try:
        yield
    except SkysweepError:
        raise
    except Exception as error:
        cause = " ".join(redact_credentials(str(error)).split())
        outage = next((message for pattern, message in _OUTAGE_MESSAGES.items() if re.search(pattern, cause)), None)
        line = f"MLflow at {redact_credentials(get_tracking_uri())}{operation and f', {operation}'}: {outage or cause}"
        raise (OutageError if outage else SkysweepError)(line[:400]) from None


def iterate_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield the results of every page of an MLflow search method."""
    token = None
    while True:
        page = search(page_token=token, max_results=_PAGE_SIZE)
        yield from page
        if not (token := page.token):
            return


def search_runs(client: MlflowClient, experiment_ids: list[str], query: str, with_deleted: bool) -> Iterator[Run]:
    """Yield the runs that match `query`, newest first."""
    from mlflow.entities import ViewType

    view_type = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
    batches = itertools.batched(experiment_ids, _MAX_EXPERIMENTS_PER_SEARCH, strict=False)
    searches = [iterate_pages(functools.partial(client.search_runs, list(ids), query, view_type)) for ids in batches]
    yield from heapq.merge(*searches, key=lambda run: -run.info.start_time)


class Artifacts:
    """The artifact repository of one run.

    The client's artifact methods fetch the entire run and search logged models first, which MLflow 2 rejects.
    """

    def __init__(self, uri: str) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        self._repository = _RetryingClient(get_artifact_repository(uri, get_tracking_uri()))
        self._is_local = uri.startswith(("file:", "/"))

    def list_sizes(self, directory: str | None = None) -> dict[str, int | None]:
        """Return the size in bytes of each file under `directory`, keyed by its full path."""
        sizes: dict[str, int | None] = {}
        for info in self._repository.list_artifacts(directory):
            sizes |= self.list_sizes(info.path) if info.is_dir else {info.path: info.file_size}
        return sizes

    def upload(self, directory: Path, prefix: str = "") -> int:
        """Upload each file in its own request, so that a retry repeats only one. Return the file count."""
        files = sorted(filter(Path.is_file, directory.rglob("*")))
        for file in files:
            parent = "/".join(Path(prefix, file.relative_to(directory)).parent.parts)
            self._repository.log_artifact(str(file), parent or None)
        return len(files)

    def download(self, name: str, output_directory: str | None) -> Path:
        return Path(self._repository.download_artifacts(name, output_directory))

    def read(self, name: str) -> bytes:
        """Return a file's content. A local file is not copied, so this works on a full disk."""
        with contextlib.nullcontext() if self._is_local else tempfile.TemporaryDirectory() as directory:
            return self.download(name, directory).read_bytes()

    def delete(self, name: str) -> None:
        if self._is_local:  # MLflow's `delete_artifacts` misses a path that contains `%`, `?` or `#`
            self.download(name, None).unlink()
        else:
            self._repository.delete_artifacts(name)
