"""Finds the files of the user modules that a config names, for storage with a run, a bundle or a job."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..errors import SkysweepError

CODE_SUFFIXES = (".py", ".pyc", ".so")
DATA_FILES_VARIABLE = "SKYSWEEP_DATA_FILES"
MAX_DATA_BYTES = 64 << 20
_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}  # under any prefix: ROS and layered environments add theirs
_IMPORT_PATH = re.compile(r"([^\W\d]\w*)[\w.]*:[^\W\d][\w.]*")


def add_working_directory_to_path() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def list_files(source: Path, name: str) -> dict[str, Path]:
    """Return the file `source`, or the non-hidden files under the directory `source`, keyed by path under `name`."""
    if source.is_file():
        return {name: source}
    files = {}
    for directory, subdirectories, file_names in os.walk(source, followlinks=True):
        real_path = Path(directory).resolve()
        subdirectories[:] = [
            child
            for child in subdirectories
            if not child.startswith((".", "__pycache__"))
            and not real_path.is_relative_to(Path(directory, child).resolve())
        ]
        for path in (Path(directory, file_name) for file_name in file_names if not file_name.startswith(".")):
            if path.is_file():
                files[Path(name, path.relative_to(source)).as_posix()] = path
    return files


def iter_named_modules(data: Any) -> Iterator[str]:
    """Yield the top-level module of each `module:name` string in JSON data, but not of the shipped mesh's name."""
    if isinstance(data, str) and data != "generated:warehouse" and (match := _IMPORT_PATH.fullmatch(data)):
        yield match[1]
    elif isinstance(data, tuple) and data[:1] == ("policy",) and str(data[1]).startswith(("script:", "run:")):
        yield from iter_named_modules(data[1].removeprefix("script:").removeprefix("run:"))  # a group's, not a module's
    elif isinstance(data, dict | list | tuple):
        for item in data.items() if isinstance(data, dict) else data:
            yield from iter_named_modules(item)


def get_module_name(file_name: str) -> str:
    """Return the top-level module of a path relative to the import root, such as `terms` for `terms/bonus.py`."""
    return re.split("[/.]", file_name)[0]


def collect_user_files(modules: set[str], notify: Callable[[str], object] = lambda message: None) -> dict[str, Path]:
    """Return the code and declared data files of the `modules` that are not installed, and of those they import.

    `notify` gets a warning for each undeclared file whose name appears in the code.
    """
    files: dict[str, Path] = {}
    pending, visited = set(modules), {"skysweep", "__main__", *sys.stdlib_module_names}
    while pending := pending - visited:
        visited.add(module := pending.pop())
        sources = [source for source in find_module_sources(module) if _INSTALL_DIRECTORIES.isdisjoint(source.parts)]
        for name, path in list_module_files(module, sources, notify).items():
            files[name] = path
            pending |= list_imported_modules(path.read_bytes()) if path.suffix == ".py" else set()
    if (
        size := sum(path.stat().st_size for path in files.values() if path.suffix not in CODE_SUFFIXES)
    ) > MAX_DATA_BYTES:
        raise SkysweepError(f"{DATA_FILES_VARIABLE}: expected at most {MAX_DATA_BYTES:,} bytes of files, got {size:,}")
    return files


def find_module_sources(module: str) -> list[Path]:
    """Return the file or directories from which the top-level `module` is imported, without importing it."""
    add_working_directory_to_path()
    spec = importlib.util.find_spec(module)
    locations = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    return [path for path in map(Path, locations) if path.exists()]


def list_module_files(
    module: str, sources: Iterable[Path], notify: Callable[[str], object] = lambda message: None
) -> dict[str, Path]:
    """Return the code and declared data files in `sources`, keyed by path relative to the import root."""
    files: dict[str, Path] = {}
    for source in sources:
        for name, path in list_files(source, source.name if source.is_file() else module).items():
            if path.suffix in CODE_SUFFIXES:
                files.setdefault(name, path)
    undeclared: dict[Path, Path] = {}
    for name, path in [item for item in files.items() if item[1].suffix == ".py"]:
        nodes = _parse_nodes(path.read_bytes())
        for data_path in _find_declared_files(path, nodes):
            files.setdefault((Path(name).parent / data_path.relative_to(path.parent)).as_posix(), data_path)
        undeclared |= dict.fromkeys(_find_mentioned_files(path, nodes), path)
    for data_path in sorted(undeclared.keys() - files.values()):
        notify(
            f"{data_path} is not stored with the code; if {undeclared[data_path].name} needs it elsewhere and it "
            f"holds no secret, list it there in {DATA_FILES_VARIABLE}"
        )
    return files


def list_imported_modules(source: bytes) -> set[str]:
    """Return the top-level modules of the absolute imports in `source`."""
    nodes = _parse_nodes(source)
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return set(map(get_module_name, names))


def _parse_nodes(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:  # only an error if the file is imported
        return []


def _find_declared_files(path: Path, nodes: list[ast.AST]) -> Iterator[Path]:
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and target.id == DATA_FILES_VARIABLE:
                for pattern in node.value.elts if isinstance(node.value, ast.List | ast.Tuple) else [node.value]:
                    yield from _match_pattern(path, pattern)


def _match_pattern(path: Path, node: ast.expr) -> list[Path]:
    pattern = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
    is_valid = Path(pattern).parts and not Path(pattern).is_absolute() and ".." not in Path(pattern).parts
    if not is_valid or not (matches := [match for match in path.parent.glob(pattern) if match.is_file()]):
        raise SkysweepError(
            f"{path}: {DATA_FILES_VARIABLE}: expected a string literal that matches files under {path.parent}, "
            f"got {ast.unparse(node):.60}"
        )
    return [match for match in matches if not match.name.startswith(".") or match.name == Path(pattern).name]


def _find_mentioned_files(path: Path, nodes: list[ast.AST]) -> Iterator[Path]:
    for node in nodes:
        text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
        if re.fullmatch(r"\w[\w/ -]{0,200}\.\w{1,12}", text) and not text.endswith(CODE_SUFFIXES):
            yield from filter(Path.is_file, [path.parent / text])
