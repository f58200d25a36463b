"""The import rules of docs/architecture.md."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ("core", "envs", "agents", "cluster")
LIBRARY_PACKAGES = {
    "mlflow": "cluster/tracking",
    "ultralytics": "agents/detector",
    "kubernetes": "cluster/submit/kubernetes",
}
MODULES = {
    ".".join(("skysweep", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
}


def iter_imports(path):
    """Yield each imported module's name, including imports inside functions and under TYPE_CHECKING."""
    package = ".".join(("skysweep", *path.relative_to(ROOT).parts[:-1]))
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{module}.{alias.name}") in MODULES else module for alias in node.names)


def list_loaded_modules(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, check=True, text=True).stdout.split())


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_no_higher_layer(layer):
    higher_layers = tuple(f"skysweep.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :])
    paths = (ROOT / layer).rglob("*.py")
    assert [(path, name) for path in paths for name in iter_imports(path) if name.startswith(higher_layers)] == []


def test_entries_of_each_package_import_one_way():
    """An entry is a module or a whole sub-package, so this also rules out cycles between files."""
    graph = defaultdict(set)
    for module, path in MODULES.items():
        source = [*module.split("."), "__init__"]
        for name in MODULES.keys() & iter_imports(path):
            target = [*name.split("."), "__init__"]
            depth = next(index for index, pair in enumerate(zip(source, target, strict=False)) if len(set(pair)) > 1)
            graph[".".join(source[: depth + 1])].add(".".join(target[: depth + 1]))
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 100  # raises CycleError, naming the cycle


def test_no_module_of_the_project_is_imported_by_string():
    """cluster/config/loading.py is exempt: it maps each trial kind to a class of a lower layer, to import it lazily."""
    pattern = re.compile(r'"(skysweep|\{__package__\})[\w.]*[:.{]\w*\}?:\w+"')
    paths = set(MODULES.values()) - {ROOT / "cluster/config/loading.py"}
    assert [path for path in paths if pattern.search(path.read_text())] == []


@pytest.mark.parametrize("library", LIBRARY_PACKAGES)
def test_library_is_imported_in_one_package(library):
    importers = {path for path in MODULES.values() for name in iter_imports(path) if name.split(".")[0] == library}
    assert importers and all(path.is_relative_to(ROOT / LIBRARY_PACKAGES[library]) for path in importers)


@pytest.mark.slow
def test_importing_envs_loads_no_torch_ray_or_mlflow():
    code = "import skysweep.envs as envs; envs.gym_env('forest').reset()"
    assert not {"torch", "ray", "mlflow"} & list_loaded_modules(code)


def test_importing_the_package_loads_no_library():
    modules = list_loaded_modules(
        "import skysweep; assert {'train', 'sweep', 'evaluate', 'load'} <= {*skysweep.__all__}"
    )
    assert not {"numpy", "pydantic", "skysweep.core", "skysweep.cluster"} & modules


def test_public_class_names_are_unique():
    trees = [ast.parse(path.read_bytes()) for path in MODULES.values()]
    counts = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1 and not name.startswith("_")] == []


@pytest.fixture
def run_without_extras(skysweep, tmp_path):
    modules = [
        "cv2",
        "embreex",
        "kubernetes",
        "pymavlink",
        "pyogrio",
        "pyulog",
        "torchvision",
        "trimesh",
        "ultralytics",
    ]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({modules}))")
    return lambda arguments: skysweep(*arguments.split(), env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("scenario check warehouse", "meshes"),
        ("vehicle fit flight.ulg --output mine.yaml", "autopilot"),
        ("detector train", "detector"),
        ("status job --kube", "kubernetes"),
    ],
)
def test_command_names_its_missing_extra(run_without_extras, tmp_path, arguments, extra):
    (tmp_path / "flight.ulg").touch()
    result = run_without_extras(arguments)
    assert result.returncode == 1 and f"pip install 'skysweep[{extra}]'" in result.stderr, result.stderr


@pytest.mark.slow
def test_default_config_trains_and_is_evaluated_without_extras(run_without_extras):
    small = "stop.env_steps=64 compute.worlds=4 ppo.batch=64 scenario.max_steps=8 evaluation.episodes=2"
    result = run_without_extras(f"train quick {small} evaluation.candidates=1")
    assert result.returncode == 0 and "Success rate" in result.stdout, result.stderr
