import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from skysweep.cluster.telemetry import disable_telemetry
from skysweep.envs.scene.scenario import load_scenario

disable_telemetry()
os.environ.update(
    RAY_worker_niceness="0",  # at Ray's 15, workers starve beside the other test process
    OMP_WAIT_POLICY="PASSIVE",  # a spinning thread takes the core that the thread it waits for needs
    OPENBLAS_NUM_THREADS="1",
    PYTHONPATH=os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("child_process"))])
    ),
)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Ray, kubectl, Mesa and killed processes leave files, so each run has a home and a temporary directory of its own.

    That includes `tmp_path`; pass `--basetemp` to keep it.
    """
    if hasattr(config, "workerinput"):  # a worker of xdist inherits both
        return
    scratch = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)  # short, for Ray's sockets
    config.add_cleanup(scratch.cleanup)
    (home := Path(scratch.name, "home")).mkdir()
    tempfile.tempdir = scratch.name
    os.environ.update(TMPDIR=scratch.name, RAY_TMPDIR=scratch.name, HOME=str(home))
    for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
        os.environ.pop(f"XDG_{kind}_HOME", None)


@pytest.fixture(scope="session")
def shared():
    """The directory of outside data beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the outside data in ../shared")
    return directory


@pytest.fixture(scope="session")
def three_gaps():
    return load_scenario("three-gaps")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_data(tmp_path_factory):
    os.environ["SKYSWEEP_HOME"] = str(tmp_path_factory.mktemp("home"))
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def skysweep():
    """Runs the command as a user does: `skysweep("runs", "--json", env={...}, cwd=...)`."""

    def run(*args, env=None, **options):
        command = [str(Path(sys.executable).with_name("skysweep")), *map(str, args)]
        return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, **options)

    return run


def pytest_sessionfinish(session):
    """CI installs everything that tests need but a GPU, so there any other skip means that something went untested."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skips = reporter.stats.get("skipped", []) if reporter else []
    if os.environ.get("SKYSWEEP_NO_SKIPS") and any("needs a CUDA device" not in str(skip.longrepr) for skip in skips):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
