"""Copying the modules of user-defined sensors and actions into a bundle."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from ...core.components import Component
from ...core.errors import SkysweepError
from ...core.user_code.module_discovery import collect_user_files
from ...core.user_code.snapshot import CODE

# Prints the top-level modules that its arguments import, apart from the onboard dependencies.
_NEW_IMPORTS = f"""
import importlib, sys
import click, msgpack, onnxruntime, PIL.Image, pymavlink.mavutil, {__package__}.onboard.pilot
tops = lambda: {{name.partition(".")[0] for name in sys.modules}}
before = tops()
for module in sys.argv[1:]:
    importlib.import_module(module)
print("", *tops() - before, sep="\\n")
"""


def list_user_modules(components: Iterable[Component]) -> set[str]:
    return {component.kind.partition(":")[0] for component in components if ":" in component.kind}


def write_code(modules: set[str], directory: Path, warn: Callable[[str], object]) -> None:
    """Copy `modules` and the user modules that they import, and warn of packages that are missing on board."""
    if not modules:
        return
    if "__main__" in modules:
        raise SkysweepError("cannot export a sensor or action defined in __main__; expected an importable module")
    (code := directory / CODE).mkdir()
    for name, source in collect_user_files({module.partition(".")[0] for module in modules}, warn).items():
        (code / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, code / name)
    if packages := _list_imported_packages(modules, code):
        warn(
            f"{', '.join(sorted(modules))} imports {', '.join(packages)}, which is not in requirements-onboard.txt; "
            "install that on board, or keep the sensors and the action in a file apart from the mission"
        )


def _list_imported_packages(modules: set[str], code: Path) -> list[str]:
    command = [sys.executable, "-B", "-c", _NEW_IMPORTS, *sorted(modules)]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    process = subprocess.run(command, cwd=code, env=environment, capture_output=True, text=True)
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2]
        raise SkysweepError(
            f"{', '.join(sorted(modules))}: cannot be imported from a bundle ({cause}); keep the files that it reads "
            "in a package with it"
        )
    distributions = importlib.metadata.packages_distributions()
    return sorted({package for module in process.stdout.split() for package in distributions.get(module, ())})
