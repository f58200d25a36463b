"""Makes a snapshot of user modules, as stored in the `code/` directory of a run, model or bundle, importable.

A local module that equals its snapshot stays in use, because it may read undeclared files beside it. Otherwise a
temporary copy of the snapshot shadows it, until another snapshot or `restore_local_code` replaces that copy.
"""

import atexit
import contextlib
import functools
import hashlib
import importlib
import marshal
import operator
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .migration import is_same_code, migrate_source
from .module_discovery import (
    CODE_SUFFIXES,
    collect_user_files,
    find_module_sources,
    get_module_name,
    iter_named_modules,
    list_files,
    list_imported_modules,
    list_module_files,
)
from .trust import TRUST_VARIABLE, list_untrusted, make_consent_error

CODE = "code"
type Files = dict[str, bytes]  # keyed by path relative to the import root


@dataclass(frozen=True)
class _Selection:
    """The version of one top-level module that this process imports."""

    files: Files
    is_copy: bool  # False if the local files are imported
    shadows_local: bool = False


_selections: dict[str, _Selection] = {}
_pinned_modules: set[str] = set()


def use_stored_code(directory: Path, modules: Collection[str] | None = None, only_missing: bool = False) -> None:
    """Import the modules under `directory/code` from now on. Raise `SkysweepError` if one needs the user's consent.

    `modules` limits that to these modules and those they import. With `only_missing`, a module that is already
    importable keeps its present version. A line on standard error names each stored module that comes into use.
    """
    selections = _select_versions(_read_snapshot(directory, modules), only_missing)
    if untrusted := _list_untrusted(selections):
        raise make_consent_error(directory / CODE, untrusted)
    notes = [
        _describe_selection(module, selection)
        for module, selection in selections.items()
        if selection.is_copy and selection != _selections.get(module)
    ]
    if notes:
        print(f"Using the code stored in {directory / CODE}: {', '.join(notes)}", file=sys.stderr)
    _apply_selections(_selections | selections)


def needs_consent(directory: Path) -> bool:
    """Return whether `use_stored_code(directory)` would raise for lack of consent."""
    return bool(_list_untrusted(_select_versions(_read_snapshot(directory))))


def use_sweep_code(directory: Path) -> None:
    """In a trial's process, import the sweep's snapshot. The driver has already checked every input for consent."""
    os.environ[TRUST_VARIABLE] = "1"
    _install_snapshot(_read_snapshot(directory))


def restore_local_code() -> None:
    """Import the local version of each module that a stored copy shadows, as a new run must."""
    _apply_selections({module: old for module, old in _selections.items() if old.is_copy and not old.shadows_local})


@contextlib.contextmanager
def prefer_local_code(modules: Collection[str]) -> Iterator[None]:
    """Within the block, no snapshot replaces the local version of `modules` or of the modules they import."""
    if modules:
        restore_local_code()
    _pinned_modules.update(set(map(get_module_name, collect_user_files(set(modules)))) - _selections.keys())
    try:
        yield
    finally:
        _pinned_modules.clear()


@contextlib.contextmanager
def override_code(directory: Path, modules: Collection[str]) -> Iterator[None]:
    """As `use_stored_code`, but after the block each module that was importable before has its earlier version."""
    earlier_selections, earlier_modules = dict(_selections), dict(sys.modules)
    use_stored_code(directory, modules)
    try:
        yield
    finally:
        added = {module: new for module, new in _selections.items() if not new.shadows_local}
        _apply_selections(added | earlier_selections)
        sys.modules.update(earlier_modules)


def attach_code(value: Any, config: Any = None) -> Any:
    """Wrap a Ray task's or actor's argument, so that it arrives as `value` with the user's modules importable.

    The modules are those that the pydantic model `config`, by default `value`, names. Pass the result as the first
    argument, because arguments are deserialised in order.
    """
    modules = set(iter_named_modules((config or value).model_dump(mode="json")))
    snapshot = _group_by_module(collect_user_files(modules))
    snapshot |= {module: _selections[module].files for module in snapshot.keys() & _selections.keys()}
    return _Call(operator.getitem, (_Call(_install_snapshot, snapshot), value), 1)


class _Call:
    """Unpickles as the result of `function(*args)`."""

    def __init__(self, function: Any, *args: Any) -> None:
        self._function, self._args = function, args

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._function, self._args


def _install_snapshot(snapshot: Mapping[str, Files]) -> None:
    _apply_selections(_selections | _select_versions(snapshot))


def _group_by_module(paths: Mapping[str, Path]) -> dict[str, Files]:
    """A data file beside a top-level module belongs to no module's directory, so each module gets it."""
    files = {name: path.read_bytes() for name, path in sorted(paths.items())}
    modules = dict.fromkeys(get_module_name(name) for name in files if name.endswith(CODE_SUFFIXES))

    def is_file_of(name: str, module: str) -> bool:
        is_owned = get_module_name(name) in modules and ("/" in name or name.endswith(CODE_SUFFIXES))
        return get_module_name(name) == module or not is_owned

    return {module: {name: data for name, data in files.items() if is_file_of(name, module)} for module in modules}


def _read_snapshot(directory: Path, modules: Collection[str] | None = None) -> dict[str, Files]:
    snapshot = _group_by_module(list_files(directory / CODE, ""))
    pending, included = set(snapshot if modules is None else modules), set[str]()
    while pending := (pending & snapshot.keys()) - included:
        included |= pending
        sources = [data for module in pending for name, data in snapshot[module].items() if name.endswith(".py")]
        pending = set().union(*map(list_imported_modules, sources))
    return {module: files for module, files in snapshot.items() if module in included}


def _select_versions(snapshot: Mapping[str, Files], only_missing: bool = False) -> dict[str, _Selection]:
    selections = {}
    for module, stored in snapshot.items():
        if module in _pinned_modules or (only_missing and module in _selections):
            continue
        local = _read_local_files(module)
        if _is_same_module(stored, local):
            is_outdated = _migrate_files(local) != local
            selections[module] = _Selection(local, is_outdated, is_outdated)
        elif not (only_missing and local):
            selections[module] = _Selection(stored, True, bool(local))
    return selections


def _describe_selection(module: str, selection: _Selection) -> str:
    if not selection.shadows_local:
        return module
    is_migrated_local = selection.files == _read_local_files(module)
    return f"{module} ({'with its imports migrated' if is_migrated_local else 'differs from your local file'})"


def _list_untrusted(selections: Mapping[str, _Selection]) -> list[str]:
    """Code that is in use already, or that equals the local file, runs nothing new."""
    files: Files = {}
    for module, selection in selections.items():
        if selection.is_copy and selection != _selections.get(module):
            local = _read_local_files(module)
            files |= {name: data for name, data in selection.files.items() if local.get(name) != data}
    return list_untrusted(files) if files else []


def _read_local_files(module: str) -> Files:
    if not (selection := _selections.get(module)) or not selection.is_copy:
        sources = find_module_sources(module)
    else:
        search_path, imported = sys.path[:], sys.modules.pop(module, None)
        sys.path[:] = [entry for entry in search_path if not entry.startswith(str(_get_copy_root()))]
        try:
            sources = find_module_sources(module)
        finally:
            sys.path[:] = search_path
            sys.modules.update({module: imported} if imported else {})
    return {name: path.read_bytes() for name, path in list_module_files(module, sources).items()}


def _is_same_module(stored: Files, local: Files) -> bool:
    """Stored data files count only if the local code declares them."""
    return all(
        name in local and (data == local[name] or (name.endswith(".py") and is_same_code(data, local[name])))
        for name, data in stored.items()
        if name.endswith(CODE_SUFFIXES) or name in local
    )


def _migrate_files(files: Files) -> Files:
    return {name: migrate_source(data) if name.endswith(".py") else data for name, data in files.items()}


def _apply_selections(selections: Mapping[str, _Selection]) -> None:
    """If a copy is added or removed, unload all user modules, because any of them may have imported the old one."""
    old_paths, new_paths = (
        [_write_copy(selection.files) for selection in mapping.values() if selection.is_copy]
        for mapping in (_selections, selections)
    )
    if set(old_paths) != set(new_paths):
        modules = _selections.keys() | selections.keys()
        for name in [name for name in sys.modules if get_module_name(name) in modules]:
            del sys.modules[name]
        sys.path[:] = [*new_paths, *(entry for entry in sys.path if entry not in old_paths)]
        importlib.invalidate_caches()
    _selections.clear()
    _selections.update(selections)


def _write_copy(files: Files) -> str:
    """Importing from the store itself would write bytecode caches into it."""
    directory = _get_copy_root() / hashlib.sha256(marshal.dumps(files, 2)).hexdigest()[:16]
    if not directory.exists():
        for name, data in _migrate_files(files).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(data)
    return str(directory)


@functools.cache
def _get_copy_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="skysweep-code-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
