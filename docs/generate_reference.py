"""Writes reference.md from the signatures, docstrings and field comments of the public API."""

import ast
import inspect
import itertools
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

REFERENCE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# API reference

This page lists what you call or subclass, under the module from which you import it. `docs/generate_reference.py`
generates it from the source. [Python](python.md) and [Your own mission](own-mission.md) show these names in use.
"""
PUBLIC_NAMES = {
    "skysweep": "train sweep evaluate load Results Scores Team SkysweepError",
    "skysweep.envs": "parallel_env gym_env vector_env",
    "skysweep.envs.adapters.single_env": "ParallelEnv GymEnv",
    "skysweep.envs.adapters.vector": "BatchedEnv",
    "skysweep.envs.missions": "Mission reward ending Reward Ending State furnish spread_starts target_at",
    "skysweep.envs.layouts.layout": "Layout",
    "skysweep.envs.geometry.primitives": "solid make_rod stack_solids transform_solids",
    "skysweep.envs.rewards": "Move",
    "skysweep.envs.sensors": "Sensor Spec Own Imager Rays",
    "skysweep.envs.actions": "Action Command OwnState",
    "skysweep.envs.detection": "Detector",
    "skysweep.envs.simulator": "Simulator LowLevelSimulator Sensors Reading Status",
    "skysweep.envs.scene.scenario": "load_scenario",
    "skysweep.envs.task.results": "StepResult Episode",
    "skysweep.agents.baselines": "Script",
    "skysweep.agents.trial": "TrialConfig Trainer Surroundings Progress Summary",
    "skysweep.agents.deploy.onboard.pilot": "Pilot Senses ControlOutput",
    "skysweep.agents.planner.routes": "Planner",
    "skysweep.agents.planner.waypoints": "Waypoints",
    "skysweep.cluster.sweep": "trainable",
}
INTERNAL_MEMBERS = {
    "Results": "__init__",
    "Team": "__init__ stack_weights",
    "State": "__init__ EPISODE_ARRAYS STEP_ARRAYS reset_env get_episode_arrays clear_derived",
} | dict.fromkeys(["ParallelEnv", "GymEnv", "BatchedEnv"], "metadata")


def render_reference() -> str:
    blocks = [INTRODUCTION.rstrip()]
    for module, names in PUBLIC_NAMES.items():
        blocks.append(f"## `{module}`")
        for name in names.split():
            source = inspect.getsource(pkgutil.resolve_name(f"{module}:{name}"))
            blocks += [f"### `{name}`", *filter(None, render_definition(source))]
    return "\n\n".join(blocks) + "\n"


def render_definition(source: str) -> Iterator[str]:
    """Yield the Markdown blocks of one class or function."""
    (node,) = ast.parse(source).body
    summary, _, attributes = (ast.get_docstring(node) or "").partition("Attributes:\n")
    if isinstance(node, ast.FunctionDef):
        yield from (f"`{format_signature(node)}`", summary)
        return
    items = [*iter_attributes(attributes), *iter_members(node, source.splitlines())]
    yield summary.strip()
    yield "\n".join(f"- `{signature}`{': ' * bool(text)}{' '.join(text.split())}" for signature, text in items)


def iter_attributes(section: str) -> Iterator[tuple[str, str]]:
    """Yield each name and description in a docstring's `Attributes:` section."""
    for line in textwrap.dedent(section).replace("\n ", " ").splitlines():
        name, _, description = line.partition(": ")
        yield name, description


def iter_members(node: ast.ClassDef, lines: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the signature and description of each public field and method."""
    for member, following in itertools.zip_longest(node.body, node.body[1:]):
        if isinstance(member, ast.FunctionDef) and is_public(node.name, member.name):
            decorators = list(map(ast.unparse, member.decorator_list))
            if not any(name.endswith(("overload", ".setter")) for name in decorators):
                prefix = "".join(f"@{name} " for name in decorators if name != "property")
                signature = member.name if "property" in decorators else format_signature(member)
                yield prefix + signature, ast.get_docstring(member) or ""
        elif isinstance(member, ast.AnnAssign | ast.Assign):
            field, comment = ast.unparse(member), lines[member.end_lineno - 1].partition("  # ")[2]
            if is_public(node.name, re.split("[: ]", field)[0]):
                yield field, following.value.value if isinstance(following, ast.Expr) else comment


def is_public(class_name: str, name: str) -> bool:
    is_private = name.startswith("_") and name not in ("__init__", "__call__")
    return not is_private and name not in INTERNAL_MEMBERS.get(class_name, "").split()


def format_signature(function: ast.FunctionDef) -> str:
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{function.name}({arguments})" + (f" -> {ast.unparse(function.returns)}" if function.returns else "")


if __name__ == "__main__":
    REFERENCE.write_text(render_reference())
