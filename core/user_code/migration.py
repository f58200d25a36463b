"""Migrates stored user code that imports modules or names of earlier releases.

`moved_imports.json` maps each changed module to its changed names, and each name to its present `module:name`, or to
null if it was removed. A name for a submodule maps to that module's earlier path. A module that no longer exists
also has the empty name, which maps to its successor.
"""

import ast
import functools
import json
import pkgutil
from pathlib import Path
from typing import Any

_PACKAGE = __name__.partition(".")[0]


@functools.cache
def load_moved_imports() -> dict[str, dict[str, str | None]]:
    return json.loads(Path(__file__).with_name("moved_imports.json").read_bytes())


def migrate_source(source: bytes) -> bytes:
    """Return `source` with its outdated imports replaced, or unchanged if it has none."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        return source
    migrator = _ImportMigrator(tree)
    tree = migrator.visit(tree)
    return ast.unparse(tree).encode() if migrator.has_changed else source


def migrate_config(data: Any) -> Any:
    """Return JSON data with each outdated `module:name` string replaced."""
    if isinstance(data, dict):
        return {key: migrate_config(value) for key, value in data.items()}
    if isinstance(data, list):
        return [migrate_config(item) for item in data]
    if isinstance(data, str) and data.startswith(f"{_PACKAGE}.") and ":" in data:
        return _get_target(*data.split(":", 1)) or data
    return data


def is_same_code(first: bytes, second: bytes) -> bool:
    """Compare two sources, ignoring comments, formatting, and the paths and aliases of imports from skysweep."""
    try:
        return first == second or _dump_normalised(first) == _dump_normalised(second)
    except SyntaxError, ValueError:
        return False


def describe_move(module: str, name: str = "") -> str | None:
    """Return a sentence that says what replaces `module` or its `name`, or None if it has not changed."""
    table = load_moved_imports()
    if name not in table.get(module, {}):
        return None
    if name:
        target = table[module][name]
        return f"{module}:{name} {f'is now {target}' if target else 'was removed; see the changelog'}"
    moves = []
    for old, names in table.items():
        if f"{old}.".startswith(f"{module}.") and (targets := list(filter(None, names.values()))):
            moves.append(f"{old} is now {' and '.join(dict.fromkeys(target.partition(':')[0] for target in targets))}")
    return "; ".join(moves) or f"{module} was removed; see the changelog"


class ReleasedModule:
    """Replaces a module object in migrated code, and resolves attributes by their names in an earlier release."""

    def __init__(self, path: str) -> None:
        self.__name__ = path

    def __getattr__(self, name: str) -> Any:
        if target := _get_target(self.__name__, name):
            return pkgutil.resolve_name(target) if ":" in target else ReleasedModule(target)
        path = f"{self.__name__}.{name}"
        is_changed_module = any(f"{module}.".startswith(f"{path}.") for module in load_moved_imports())
        return ReleasedModule(path) if is_changed_module else pkgutil.resolve_name(path)


def _get_target(module: str, name: str) -> str | None:
    return load_moved_imports().get(module, {}).get(name)


def _has_moved(path: str) -> bool:
    """Return whether the dotted `path` passes through a module or name that has moved."""
    parts, table = path.split("."), load_moved_imports()
    return any(
        not {"", *parts[length : length + 1]}.isdisjoint(table.get(".".join(parts[:length]), {}))
        for length in range(1, len(parts) + 1)
    )


class _ImportMigrator(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        self._attribute_paths = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        imported_names = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
        self._other_names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - imported_names
        self.has_changed = False

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return self._replace_statement(node, [self._migrate_import(alias) for alias in node.names])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.level or not node.module:
            return [node]
        return self._replace_statement(node, [self._migrate_name(node.module, alias) for alias in node.names])

    def _replace_statement(self, node: ast.Import | ast.ImportFrom, replacements: list[str | None]) -> list[ast.stmt]:
        if not any(replacements):
            return [node]
        self.has_changed = True
        prefix = "import" if isinstance(node, ast.Import) else f"from {node.module} import"
        lines = [new or f"{prefix} {ast.unparse(old)}" for old, new in zip(node.names, replacements, strict=True)]
        return ast.parse("\n".join(lines)).body

    def _migrate_import(self, alias: ast.alias) -> str | None:
        root = alias.name.partition(".")[0]
        variable, path = (alias.asname, alias.name) if alias.asname else (root, root)
        return (
            _bind_module(variable, path)
            if _has_moved(alias.name) or self._has_moved_attribute(variable, path)
            else None
        )

    def _migrate_name(self, module: str, alias: ast.alias) -> str | None:
        variable, path = alias.asname or alias.name, f"{module}.{alias.name}"
        if alias.name == "*":
            return self._migrate_star_import(module)
        if target := _get_target(module, alias.name):
            return _bind_name(variable, target)
        is_removed_module = "" in load_moved_imports().get(path, {})
        return _bind_module(variable, path) if is_removed_module or self._has_moved_attribute(variable, path) else None

    def _migrate_star_import(self, module: str) -> str | None:
        names = load_moved_imports().get(module, {})
        lines = [_bind_name(name, target) for name, target in names.items() if target and name in self._other_names]
        successor = names.get("", module)
        if successor == module and not lines:
            return None
        return "\n".join([f"from {successor} import *" if successor else "pass", *lines])

    def _has_moved_attribute(self, variable: str, path: str) -> bool:
        uses = (used.removeprefix(variable) for used in self._attribute_paths if used.startswith(f"{variable}."))
        return path.startswith(_PACKAGE) and any(_has_moved(path + attributes) for attributes in uses)


def _bind_name(variable: str, target: str) -> str:
    module, _, name = target.partition(":")
    return f"from {module} import {name} as {variable}" if name else _bind_module(variable, module)


def _bind_module(variable: str, path: str) -> str:
    return f"from {__name__} import {ReleasedModule.__name__} as {variable}; {variable} = {variable}({path!r})"


def _dump_normalised(source: bytes) -> str:
    tree, imported_names = ast.parse(migrate_source(source)), dict[str, str]()
    for statement in list(tree.body):
        if isinstance(statement, ast.ImportFrom) and f"{statement.module}.".startswith(f"{_PACKAGE}."):
            imported_names |= {alias.asname or alias.name: alias.name for alias in statement.names}
            tree.body.remove(statement)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = imported_names.get(node.id, node.id)
    return ast.dump(tree)
