"""A sweep's manifest: its config and a copy of each input. Only budgets and execution settings may change."""

import hashlib
import importlib.metadata
import json
import math
import re
import sys
import uuid
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ....core.errors import SkysweepError
from ....core.user_code.migration import is_same_code
from ....core.user_code.module_discovery import CODE_SUFFIXES, collect_user_files, iter_named_modules
from ....core.user_code.snapshot import CODE
from ....core.user_code.trust import list_untrusted, make_consent_error, record_user_files
from ...config import Experiment, flatten_keys, replace_text
from ...config.experiment import UserOverrides
from ...config.sweep import EXECUTION_KEYS
from ...storage import Storage, StorageError, sweep_storage
from ...tracking.runs import resolve_input
from .migration import apply_stored_defaults, infer_user_overrides, migrate_config
from .sweep_state import SweepState

MANIFEST = "sweep.json"
_EXECUTION_KEYS = tuple(f"sweep.{key}" for key in EXECUTION_KEYS)
_EXTENSIBLE_KEYS = ("stop.", "sweep.budget.trials", "sweep.seeds")


class Input(BaseModel):
    digest: str
    file: str = ""  # empty for a directory

    def fetch_copy(self, storage: Storage, scratch: Path) -> Path:
        copy = scratch / self.digest
        if not copy.exists():
            copy.symlink_to((storage / f"inputs/{self.digest}").get_local_copy(copy.with_suffix(".fetched")))
        return copy / self.file


class SweepManifest(BaseModel):
    id: str
    config: dict[str, Any]
    inputs: dict[str, Input]
    release: str = ""  # that started the sweep
    first_stop: dict[str, Any] | None = None  # the `stop.*` values of the first start
    user_overrides: UserOverrides | None = None  # of the latest start; releases up to 0.2.0 did not store them

    @property
    def mode(self) -> Literal["max", "min"]:
        """The direction in which scores are better."""
        return self.config.get("sweep", {}).get("mode") or "max"

    @classmethod
    def read(cls, storage: Storage) -> SweepManifest | None:
        content = storage.read_json(MANIFEST)
        return None if content is None else cls.model_validate(content)

    def flatten_for_comparison(self) -> dict[str, Any]:
        """Return the flat config with input paths replaced by digests, since each job unpacks to a new path."""
        digests = {name: f"content {stored.digest}" for name, stored in self.inputs.items()}
        return flatten_keys(replace_text(self.config, digests))


def get_sweep_storage(name: str) -> Storage:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise SkysweepError(f"{name}: expected a name of up to 100 letters, digits, dots and dashes; set --name")
    return sweep_storage() / name


def require_sweep_exists(storage: Storage) -> None:
    """Call before a write, which would otherwise recreate the directory of a sweep that was moved."""
    if storage.read(MANIFEST) is None:
        raise make_missing_sweep_error(storage)


def make_missing_sweep_error(storage: Storage) -> StorageError:
    return StorageError(f"{storage.uri}: was moved or deleted while the sweep ran; restore it and run again")


def migrate_experiment(storage: Storage, experiment: Experiment) -> tuple[Experiment, list[str]]:
    """Return the experiment to run, and the keys that keep their values from the release that started the sweep."""
    old = SweepManifest.read(storage)
    if old is None or old.release == _get_release() or not SweepState.read(storage).segments:
        return experiment, []
    stored_config = migrate_config(old.config, experiment, f"{storage.uri}/{MANIFEST}")
    previous = old.user_overrides
    if previous is None and old.release == "0.2.0" and experiment.user_overrides:
        previous = infer_user_overrides(old.config, experiment.user_overrides.shipped_config)
    migrated = apply_stored_defaults(experiment, stored_config, previous)
    requested = flatten_keys(experiment.dump())
    return migrated, [key for key, value in flatten_keys(migrated.dump()).items() if requested.get(key) != value]


def check_inputs(experiment: Experiment, stored: SweepManifest | None = None) -> dict[str, Path]:
    """Resolve each input and run `TrialConfig.check`. A run whose model is already in `stored` needs no MLflow."""
    known = stored.inputs if stored else {}
    paths = {name: resolve_input(name) for name in experiment.inputs() if name not in known or Path(name).exists()}
    for config in experiment.corner_configs:
        if paths.keys() >= set(config.inputs()):
            config.check({name: paths[name] for name in config.inputs()})
    return paths


def register_sweep(
    storage: Storage, experiment: Experiment, paths: dict[str, Path], has_started: bool
) -> SweepManifest:
    """Store the config and its inputs. Raise `SkysweepError` if the sweep has started with different ones."""
    old = SweepManifest.read(storage)
    inputs = {name: Input(digest=_hash_input(path), file=path.name * path.is_file()) for name, path in paths.items()}
    known = (old.inputs if old else {}) | inputs
    new = SweepManifest(id=uuid.uuid4().hex, config=experiment.dump(), inputs=known, release=_get_release())
    new.user_overrides = experiment.user_overrides
    if old and has_started:
        new.id, new.release = old.id, old.release
        old.config = migrate_config(old.config, experiment, f"{storage.uri}/{MANIFEST}")
        if differences := _list_differences(old.flatten_for_comparison(), new.flatten_for_comparison()):
            more = f" and {len(differences) - 5} more" if len(differences) > 5 else ""
            raise SkysweepError(
                f"{storage.uri}: began with another config ({'; '.join(differences[:5])}{more}); "
                "only budgets may grow, so choose another --name"
            )
    first = flatten_keys((old if old and has_started else new).config)
    stored_stop = old.first_stop if old and has_started else None
    new.first_stop = stored_stop or {key: value for key, value in first.items() if key.startswith("stop.")}
    _store_code(storage / CODE, experiment, has_started)
    for name, path in paths.items():
        if old is None or inputs[name] not in old.inputs.values():
            if path.is_file():
                storage.write(f"inputs/{inputs[name].digest}/{path.name}", path.read_bytes())
            else:
                (storage / f"inputs/{inputs[name].digest}").upload(path)
    storage.write_json(MANIFEST, new.model_dump())
    return new


def find_user_files(experiment: Experiment) -> dict[str, Path]:
    """Return the files of the user's modules that the trials name, by path relative to the import root."""
    configs = [experiment.kind, *(config.model_dump(mode="json") for config in experiment.corner_configs)]
    return collect_user_files(
        set(iter_named_modules(configs)), lambda warning: print(f"warning: {warning}", file=sys.stderr)
    )


def _store_code(storage: Storage, experiment: Experiment, has_started: bool) -> None:
    files, stored_names = find_user_files(experiment), storage.list()
    if has_started and stored_names:
        _check_stored_code(storage, stored_names, files)
        return
    for name in stored_names:
        storage.delete(name)
    for name, path in files.items():
        storage.write(name, path.read_bytes())
    record_user_files(files)


def _check_stored_code(storage: Storage, names: list[str], files: dict[str, Path]) -> None:
    """Workers run the stored code, so it must equal the user's `files` or be trusted."""
    stored = {name: storage.read(name) or b"" for name in names if name.endswith(CODE_SUFFIXES)}
    for name in sorted(stored.keys() & files.keys()):
        if name.endswith(".py") and not is_same_code(stored[name], files[name].read_bytes()):
            raise SkysweepError(
                f"{files[name]}: was edited after the run began; choose another --name, or restore the "
                f"stored copy, {storage.uri}/{name}"
            )
    if untrusted := list_untrusted({name: content for name, content in stored.items() if name not in files}):
        raise make_consent_error(storage.uri, untrusted)


def _get_release() -> str:
    return importlib.metadata.version("skysweep")


def _hash_input(path: Path) -> str:
    digest = hashlib.sha256()
    for file in [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*"))):
        with file.open("rb") as content:
            digest.update(bytes(file.relative_to(path)) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def _list_differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changed = [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(_EXECUTION_KEYS)]
    return [
        f"{key}: {json.dumps(old.get(key)):.60} -> {json.dumps(new.get(key)):.60}"
        for key in changed
        if not (key.startswith(_EXTENSIBLE_KEYS) and _has_grown(old.get(key), new.get(key)))
    ]


def _has_grown(old: Any, new: Any) -> bool:
    old, new = (math.inf if limit is None else limit for limit in (old, new))
    return isinstance(old, int | float) and isinstance(new, int | float) and new > old
