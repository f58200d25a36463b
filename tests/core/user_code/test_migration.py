import ast
from importlib import import_module
from pathlib import Path

import pytest

from skysweep.core.errors import SkysweepError
from skysweep.core.settings import import_named
from skysweep.core.user_code.migration import is_same_code, load_moved_imports, migrate_config, migrate_source
from skysweep.core.user_code.snapshot import use_stored_code
from skysweep.envs.actions import VelocityAction
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator

ROOT = Path(__file__).parents[3]


def list_top_level_names(module):
    """Parse the module, because importing every target would load torch, Ray, MuJoCo and ROS."""
    path = ROOT.joinpath(*module.split(".")[1:])
    path = path / "__init__.py" if path.is_dir() and any(path.glob("*.py")) else path.with_suffix(".py")
    if not path.is_file():
        return None
    statements = ast.parse(path.read_bytes()).body
    assignments = [node for node in statements if isinstance(node, ast.Assign | ast.AnnAssign | ast.TypeAlias)]
    names = {node.id for statement in assignments for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return names | {node.name for node in statements if isinstance(node, ast.ClassDef | ast.FunctionDef)}


def test_every_target_exists_and_every_removed_module_is_gone():
    table = load_moved_imports()
    targets = {
        target.partition(":") for names in table.values() for target in names.values() if target and target not in table
    }
    names = {module: list_top_level_names(module) for module, _, _ in targets}
    assert len(targets) > 200
    assert [
        (module, name) for module, _, name in targets if names[module] is None or name not in {"", *names[module]}
    ] == []
    assert [module for module in table if "" in table[module] and list_top_level_names(module) is not None] == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from skysweep.envs.embedded.simulator import EmbeddedSimulator as value", EmbeddedSimulator),
        ("from skysweep.envs.embedded.simulator import *\nvalue = EmbeddedSimulator", EmbeddedSimulator),
        ("from skysweep.envs.embedded import simulator\nvalue = simulator.EmbeddedSimulator", EmbeddedSimulator),
        ("import skysweep.envs.embedded.simulator as old\nvalue = old.EmbeddedSimulator", EmbeddedSimulator),
        ("from skysweep.envs.embedded.simulator import flight, EmbeddedSimulator as value", EmbeddedSimulator),
        ("from skysweep.envs.actions import Action, Velocity\nvalue = Action and Velocity", VelocityAction),
        ("from skysweep.envs.actions import *\nvalue = Action and Velocity", VelocityAction),
        ("from skysweep.envs import actions\nvalue = actions.Action and actions.Velocity", VelocityAction),
        ("import os, skysweep.envs.actions\nvalue = os and skysweep.envs.actions.Velocity", VelocityAction),
        ("def get():\n from skysweep.envs.actions import Velocity\n return Velocity\nvalue = get()", VelocityAction),
    ],
)
def test_each_form_of_import_is_migrated(source, expected):
    exec(migrated := migrate_source(source.encode()), variables := {})
    assert variables["value"] is expected
    assert migrate_source(migrated) == migrated


def test_current_code_is_unchanged():
    sources = [path.read_bytes() for path in (ROOT / "docs/examples").rglob("*.py")]
    assert len(sources) > 5 and list(map(migrate_source, sources)) == sources


def test_stored_config_is_migrated():
    migrated = migrate_config({"action": [{"kind": "skysweep.envs.actions:Velocity"}]})
    assert import_named(migrated["action"][0]["kind"]) is VelocityAction


def test_updating_imports_is_not_an_edit():
    old = b"from skysweep.envs.actions import Velocity\nclass Slow(Velocity): scale = 1"
    new = old.replace(b"Velocity", b"VelocityAction")
    assert is_same_code(old, new) and not is_same_code(old, new.replace(b"1", b"2"))


@pytest.mark.parametrize(
    ("statement", "hint"),
    [
        ("from skysweep.envs.actions import Velocity as Old", "is now skysweep.envs.actions.*:VelocityAction"),
        ("from skysweep.envs.sensors.motion import Clock as Old", "is now skysweep.envs.sensors.*:ClockSensor"),
        ("from skysweep.envs.scene.layout import Layout as Old", "is now skysweep.envs.layouts.layout"),
        ("from skysweep.envs.embedded.simulator import EmbeddedSimulator as Old", "envs.simulators.embedded.simulator"),
    ],
)
def test_live_code_gets_the_new_path_and_stored_code_runs(module, write_files, tmp_path, statement, hint):
    for directory_name in ("project", "model/code"):
        write_files(directory_name, {f"{module}.py": statement})
    with pytest.raises(SkysweepError, match=hint):
        import_named(f"{module}:Old")
    use_stored_code(tmp_path / "model")
    assert import_module(module).Old.__module__.startswith("skysweep.envs")
