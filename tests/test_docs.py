"""The manual's links, commands, Python blocks and example configs, as far as they can be checked without training."""

import ast
import importlib
import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import click
import pytest

from skysweep.cluster.cli import cli
from skysweep.cluster.config import SHIPPED_CONFIGS, load_config

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# A block that has one of these trains, or needs a bundle, a stored run or the names of an earlier block.
NEEDS_A_RUN = re.compile(r"\b(train|sweep|run_sweep|evaluate|load|load_model|learn|fit|Pilot|sweep_storage)\(")
PYTHON_BLOCKS = {
    f"{page.stem}-{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iter_shown_commands():
    for page in PAGES:
        for line in re.findall(r"^ *(?:\S+/)?skysweep ([a-z]+\b.*)", read_shell_blocks(page), re.MULTILINE):
            command, arguments = cli, shlex.split(re.split(" &| --ros-args", line)[0], comments=True)
            while isinstance(command, click.Group):
                command = command.get_command(click.Context(command), name := arguments.pop(0))
            assert command, f"{page.name}: {line}"
            yield name, command, arguments


def read_shell_blocks(page):
    return "\n".join(re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.DOTALL))


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_commands_are_shown_with_options_and_config_keys_that_exist():
    loaded = 0
    for name, command, arguments in iter_shown_commands():
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in arguments if word.startswith("--")} <= known, arguments
        if name in ("train", "sweep", "submit") and arguments and (SHIPPED_CONFIGS / f"{arguments[0]}.yaml").is_file():
            load_config(arguments[0], [word for word in arguments if "=" in word and not word.endswith(".yaml")])
            loaded += 1
    assert loaded >= 20


def test_the_airsim_project_loads_for_both_learners(monkeypatch):
    monkeypatch.chdir(ROOT / "docs/examples/from-airsim")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, kind in [("ppo.yaml", "ffppo"), ("dqn.yaml", "rllib")]:
        experiment = load_config(name)
        assert (experiment.kind, len(experiment.trial.scenario.action.moves)) == (kind, 7)
        assert type(experiment.trial.reward.off_level).__name__ == "OffLevel"


def test_mixed_team_followers_observe_only_the_guides_messages(monkeypatch):
    monkeypatch.chdir(ROOT / "docs/examples/mixed-team")
    monkeypatch.setattr(sys, "path", list(sys.path))
    guide, followers = (group.config.input_specs for group in load_config("mixed-team.yaml").trial.policy_groups)
    assert list(guide) == ["box", "velocity"]
    assert {name: spec.shape for name, spec in followers.items()} == {"radio": (1, 8 + guide["box"].shape[0])}


def test_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
    assert script["REFERENCE"].read_text() == script["render_reference"](), "run python docs/generate_reference.py"


def test_python_blocks_import_names_that_exist():
    nodes = (node for code in PYTHON_BLOCKS.values() for node in ast.walk(ast.parse(code)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("skysweep")]
    names = [(node.module, alias.name) for node in imports for alias in node.names]
    assert len(names) >= 30
    assert [(module, name) for module, name in names if not hasattr(importlib.import_module(module), name)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, code in PYTHON_BLOCKS.items() if not NEEDS_A_RUN.search(code)])
def test_self_contained_python_block_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "block.py").write_text(PYTHON_BLOCKS[name])
    definitions = [value for value in runpy.run_path("block.py").values() if isinstance(value, type)]
    assert not [cls for cls in definitions if cls.__module__ == "<run_path>" and inspect.isabstract(cls)]
