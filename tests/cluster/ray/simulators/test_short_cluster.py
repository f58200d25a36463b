"""Sweeps on a Ray cluster that gets only half of its declared simulator nodes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from skysweep.cluster.ray.session import make_loopback_environment

from ...submit.network import enter_private_network, poll_until

PROGRAMS = Path(sys.executable).parent
NODE_TYPES = [{"max": 1, "resources": {"CPU": 4}}, {"max": 2, "resources": {"airsim": 2}}]
SWEEP = {"kind": "pool_client:HoverTrial", "airsim": {"command": "serve", "instances": 2}, "sweep": {"seeds": 2}}


def kill_process_tree(process):
    family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.kill()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()


@pytest.fixture
def start(tmp_path):
    """Starts a program in a job directory, beside a Ray head with four CPUs and room for two simulators."""
    shutil.copy(Path(__file__).with_name("pool_client.py"), tmp_path)
    (tmp_path / "job.json").write_text(json.dumps(SWEEP))
    with (
        enter_private_network(),
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short,
        ExitStack() as stack,
    ):
        env = os.environ | make_loopback_environment(tmp_path) | {"RAY_TMPDIR": short, "PYTHONUNBUFFERED": "1"}
        env |= {"SKYSWEEP_NODE_TYPES": json.dumps(NODE_TYPES), "SKYSWEEP_AIRSIM_RESOURCE": "airsim"}

        def run(name, program, *arguments):
            files = {
                stream: stack.enter_context((tmp_path / f"{name}.{stream}").open("w"))
                for stream in ("stdout", "stderr")
            }
            process = stack.enter_context(
                subprocess.Popen([PROGRAMS / program, *arguments], env=env, cwd=tmp_path, **files)
            )
            stack.callback(kill_process_tree, process)
            return process

        offer = ["--num-cpus=4", '--resources={"airsim": 2}', "--object-store-memory=100000000"]
        head = run("head", "ray", "start", "--head", "--block", "--no-monitor", "--include-dashboard=false", *offer)
        poll_until(lambda: head.poll() is not None or "Ray runtime started" in (tmp_path / "head.stdout").read_text())
        env["RAY_ADDRESS"] = "127.0.0.1:6379"
        yield run


@pytest.mark.slow
def test_two_sweeps_that_each_ask_for_twice_the_simulators_finish_every_trial(start, tmp_path):
    sweeps = {name: start(name, "skysweep", "sweep", "job.json", "--name", name, "--json") for name in ("one", "two")}
    for name, sweep in sweeps.items():
        assert sweep.wait() == 0, (tmp_path / f"{name}.stderr").read_text()
        trials = json.loads((tmp_path / f"{name}.stdout").read_text())["trials"]
        assert [(trial["state"], trial["score"], trial["error"]) for trial in trials] == [("finished", 2, None)] * 2
