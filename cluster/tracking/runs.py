"""Finding runs in MLflow, and downloading their models."""

import contextlib
import hashlib
import itertools
import math
import os
import re
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import SkysweepError
from ...core.paths import get_data_directory
from ...envs.config.mesh_config import MODEL_SUFFIXES
from .client import Artifacts, connect, get_tracking_uri, iterate_pages, search_runs, translate_errors
from .credentials import redact_credentials
from .event_log import BEST_TRIAL, MODEL_STEPS, PARENT, SOURCE_DIRECTORY

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_RUN_ID = re.compile("[0-9a-f]{32}")


def check_tracking() -> str:
    """Make one request, and return the redacted tracking URI."""
    with translate_errors():
        connect().search_experiments(max_results=1)
    return redact_credentials(get_tracking_uri())


def list_runs(sweep: str | None, limit: int) -> list[dict[str, Any]]:
    """Return the latest single runs and sweeps, or the trials of `sweep`."""
    with translate_errors():
        client = connect()
        if sweep is None:
            query = "tags.`skysweep.role` != 'trial'"
        else:
            query = f"tags.`mlflow.parentRunId` = '{_find_run(client, sweep).info.run_id}'"
        return [_describe_run(run) for run in itertools.islice(_search_store(client, query), limit)]


def list_sweep_run_ids(sweep_id: str) -> list[str]:
    with translate_errors():
        runs = _search_store(connect(), f"tags.`skysweep.sweep_id` = '{sweep_id}'", with_deleted=True)
        return [run.info.run_id for run in runs]


def fetch_model(name: str) -> Path:
    """Return a cached copy of the `model/` directory of the run with this id or name, or of a sweep's best trial."""
    with translate_errors():
        client = connect()
        run = _find_run(client, name)
        if best := run.data.tags.get(BEST_TRIAL):
            query = f"tags.`mlflow.parentRunId` = '{run.info.run_id}' and tags.`skysweep.trial` = '{int(best)}'"
            trials = search_runs(client, [run.info.experiment_id], query, with_deleted=True)
            run = _select_active_run(f"{name}: its best trial", list(trials))
        if MODEL_STEPS not in run.data.tags:
            cause = "it has not finished; see `skysweep runs`"
            if run.info.status == "FINISHED":
                cause = f"MLflow has not received one; try `skysweep sync {run.data.tags.get('skysweep.sweep', '')}`"
            raise SkysweepError(f"{name}: has no model, because {cause}")
        directory = get_model_cache() / _get_cache_key(run)
        if not directory.is_dir():
            _download_model(run, directory)
        with contextlib.suppress(OSError):
            os.utime(directory)  # `clean` keeps recently used copies
        return directory


def get_model_cache() -> Path:
    return get_data_directory() / "models"


def can_fetch_again(cached_model: Path) -> bool:
    """Return whether MLflow still has a model that `fetch_model` cached, or a later one of the same run."""
    if not _RUN_ID.fullmatch(run_id := cached_model.name.partition("-")[0]):
        return False
    with translate_errors():
        run = next(_search_store(connect(), f"attributes.run_id = '{run_id}'"), None)
        if run is None or MODEL_STEPS not in run.data.tags:
            return False
        if not (stored := Artifacts(run.info.artifact_uri).list_sizes("model")):
            return False
    files = [file for file in cached_model.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    sizes = {f"model/{file.relative_to(cached_model).as_posix()}": file.stat().st_size for file in files}
    is_latest = cached_model.name == _get_cache_key(run)
    return sizes.items() <= stored.items() if is_latest else sizes.keys() <= stored.keys()


def _get_cache_key(run: Run) -> str:
    """Include the source directory, because an extended run can select the weights of the same step again."""
    source = run.data.tags.get(SOURCE_DIRECTORY)
    digest = f"-{hashlib.sha256(source.encode()).hexdigest()[:6]}" if source else ""
    return f"{run.info.run_id}-{int(run.data.tags[MODEL_STEPS])}{digest}"


def _download_model(run: Run, output_directory: Path) -> None:
    artifacts = Artifacts(run.info.artifact_uri)
    if not (files := artifacts.list_sizes("model")):
        raise SkysweepError(f"{run.info.run_name}: has no model among its artifacts; `skysweep sync` uploads it again")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary:
        for name in files:  # one request each, so that a retry repeats only one
            artifacts.download(name, temporary)
        with contextlib.suppress(OSError):  # another process downloaded it concurrently
            Path(temporary, "model").rename(output_directory)


def resolve_input(name: str) -> Path:
    """Return the path `name` if it exists, and otherwise the `model/` directory of the run with that id or name."""
    path = Path(name).expanduser()
    return pack_input(path.absolute()) if path.exists() else fetch_model(name)


def pack_input(path: Path) -> Path:
    """Return `path`, or for a 3D model a single-file copy, so that the files that it refers to travel with it."""
    if path.suffix.lower() not in MODEL_SUFFIXES or not path.is_file():
        return path
    from ...envs.meshes.files import pack_model

    return pack_model(path)


def _find_run(client: MlflowClient, name: str) -> Run:
    query = f"attributes.{'run_id' if _RUN_ID.fullmatch(name) else 'run_name'} = '{name}'"
    is_literal = re.fullmatch(r"[\w.\- ]+", name)  # other characters could change the query
    if not (runs := list(_search_store(client, query, with_deleted=True)) if is_literal else []):
        raise SkysweepError(f"{name}: no such file, directory or run; `skysweep runs` lists the runs")
    return _select_active_run(f"{name}:", runs)


def _search_store(client: MlflowClient, query: str, with_deleted: bool = False) -> Iterator[Run]:
    experiment_ids = [experiment.experiment_id for experiment in iterate_pages(client.search_experiments)]
    return search_runs(client, experiment_ids, query, with_deleted)


def _select_active_run(subject: str, runs: list[Run]) -> Run:
    active = [run for run in runs if run.info.lifecycle_stage != "deleted"]
    if len(active) > 1:
        raise SkysweepError(
            f"{subject} matches {len(active)} runs; pass a run id, such as the latest, {active[0].info.run_id}"
        )
    if not active:
        state = f"is deleted in MLflow; restore run {runs[0].info.run_id} and" if runs else "is not in MLflow;"
        raise SkysweepError(f"{subject} {state} run `skysweep sync`")
    return active[0]


def _describe_run(run: Run) -> dict[str, Any]:
    tags = run.data.tags
    metric = "best/mean" if tags.get("skysweep.trial") == PARENT else tags.get("skysweep.metric", "")
    score = run.data.metrics.get(metric)
    return {
        "run_id": run.info.run_id,
        "name": run.info.run_name,
        "role": tags.get("skysweep.role"),
        "kind": tags.get("skysweep.kind"),
        "status": run.info.status,
        "started": datetime.fromtimestamp(run.info.start_time / 1000).isoformat(" ", "seconds"),
        "score": None if score is None or math.isnan(score) else score,
        "setting": tags.get("skysweep.setting", ""),
    }
