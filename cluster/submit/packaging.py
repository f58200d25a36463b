"""Collecting the files that a config needs on another machine: its inputs and the user's code."""

import importlib.util
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ...core.errors import SkysweepError
from ...core.user_code.module_discovery import collect_user_files, iter_named_modules, list_files
from ...core.user_code.snapshot import CODE, needs_consent
from ...core.user_code.trust import TRUST_VARIABLE, record_user_files
from ..config import Experiment, replace_text
from ..tracking.client import get_tracking_uri, is_server
from ..tracking.runs import fetch_model, pack_input
from .archive import CONFIG_FILE, Archive
from .job import Notify

_INPUTS_DIRECTORY = ".inputs"  # not a valid package name, so it cannot collide with one


def pack_job(experiment: Experiment, include: Sequence[Path] = (), notify: Notify = print) -> Archive:
    """`include` lists further files and directories, which keep their paths relative to the working directory."""
    config = experiment.dump_for_job()
    modules = set(iter_named_modules(config))
    for module in sorted(module for module in modules if not importlib.util.find_spec(module)):
        notify(f"{module}: no such module here, so it must be installed on the cluster")
    files = collect_user_files(modules, notify)
    record_user_files(files)
    for path in include:
        files |= list_files(path, _get_archive_path(path))
    sources, renamed = {name: _resolve_source(name) for name in experiment.inputs()}, {}
    for index, (name, source) in enumerate(sources.items()):
        if source:
            renamed[name] = f"{_INPUTS_DIRECTORY}/{index}/{source.name}"
            files |= list_files(source, renamed[name])
        else:
            notify(f"{name}: not sent; the cluster must find it as a run, or as a file of its own")
    if CONFIG_FILE in files:
        raise SkysweepError(f"--include {CONFIG_FILE}: that name is reserved for the job's config; rename the file")
    return Archive.pack(json.dumps(replace_text(config, renamed)), files, _get_code_consent(sources.values()))


def _get_code_consent(sources: Collection[Path | None]) -> str:
    """The cluster does not know which code this user wrote, so a job gets consent if all inputs are trusted here."""
    has_code = any(source and (source / CODE).is_dir() for source in sources)
    is_trusted = has_code and all(source and not needs_consent(source) for source in sources)
    return "1" if is_trusted else os.environ.get(TRUST_VARIABLE, "")


def _resolve_source(name: str) -> Path | None:
    """Return the local path of the input `name`, or None for a run that the cluster must fetch from MLflow."""
    if Path(name).exists():
        return pack_input(Path(name))
    if is_server(get_tracking_uri()):
        return None
    try:
        return fetch_model(name)  # the cluster cannot reach this machine's store
    except SkysweepError:
        return None


def _get_archive_path(path: Path) -> str:
    relative = Path(os.path.relpath(path))
    if ".." in relative.parts:
        raise SkysweepError(
            f"--include {path}: is outside the working directory; submit from a directory that contains it"
        )
    return relative.as_posix()
