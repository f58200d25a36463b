"""Registering the best model of a sweep."""

import functools
import os
import tempfile
from pathlib import Path, PurePosixPath

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from .client import Artifacts, iterate_pages
from .event_log import BEST_TRIAL, PARENT, SOURCE_DIRECTORY, Entry
from .pyfunc import _load_pyfunc, pack_team  # noqa: F401  # stored models name this module as their loader
from .sweep_runs import REGISTRY, SweepRuns


def register_models(runs: SweepRuns, entries: list[Entry], segment_count: int) -> None:
    for entry in entries:
        if (runs.storage / str(entry.team)).list():  # `clean` may have deleted an earlier winner
            _register_model(runs, entry)
    runs.store_offset(REGISTRY, PARENT, segment_count, {})


def get_model_name(runs: SweepRuns) -> str:
    sweep_name = runs.client.get_run(runs.get_info(PARENT).run_id).data.tags["skysweep.sweep"]
    return os.environ.get("SKYSWEEP_MODEL_PREFIX", "").strip() + sweep_name


def find_version(runs: SweepRuns, name: str, directory: str) -> ModelVersion | None:
    """Return the version that was created from `directory`. Unity Catalog omits tags from search results."""
    results = iterate_pages(functools.partial(runs.client.search_model_versions, f"name = '{name}'"))
    versions = (runs.client.get_model_version(name, result.version) for result in results)
    return next((version for version in versions if version.tags.get(SOURCE_DIRECTORY) == directory), None)


def _register_model(runs: SweepRuns, entry: Entry) -> None:
    """Point the alias `best` at the version for `entry.team`. A description is never updated, as users edit it."""
    client, name, directory = runs.client, get_model_name(runs), str(entry.team)
    trial = runs.get_info(entry.tags[BEST_TRIAL])
    try:
        client.create_registered_model(name, description="The best team of a skysweep sweep.")
    except MlflowException as error:
        if not error.error_code.endswith("ALREADY_EXISTS"):
            raise
    if version := find_version(runs, name, directory):
        for key, value in entry.team_tags.items():
            client.set_model_version_tag(name, version.version, key, value)
    else:
        artifact = f"team-{PurePosixPath(directory).parent.name.removeprefix('output-')}"
        with tempfile.TemporaryDirectory() as temporary:
            pack_team((runs.storage / directory).get_local_copy(Path(temporary, "model")), Path(temporary, "packed"))
            Artifacts(trial.artifact_uri).upload(Path(temporary, "packed"), artifact)
        source, tags = f"runs:/{trial.run_id}/{artifact}", entry.team_tags | {SOURCE_DIRECTORY: directory}
        version = client.create_model_version(name, source, trial.run_id, tags, description=entry.team_note)
    client.set_registered_model_alias(name, "best", version.version)
