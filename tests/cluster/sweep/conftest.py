import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

from skysweep.cluster.storage import open_storage
from skysweep.cluster.sweep.store.sweep_state import SweepState
from skysweep.cluster.tracking.client import connect
from skysweep.core.user_code.trust import TRUST_VARIABLE

SKYSWEEP = str(Path(sys.executable).with_name("skysweep"))


def _wait_until(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


class Job:
    """A project directory that contains the toy trainer, and one sweep that the real command runs in it."""

    def __init__(self, directory):
        self.directory, self.name = directory, f"sweep-{uuid.uuid4().hex[:8]}"
        self.gate, self.pids = directory / "gate", directory / "pids"
        self.pids.mkdir()
        self.processes = []
        shutil.copy(Path(__file__).with_name("toy.py"), directory)

    def write(self, **config):
        (self.directory / "job.json").write_text(json.dumps({"kind": "toy:Toy"} | config))

    def write_gated(self, **sweep):
        """Two trials of ten steps that block at step five until the file `gate` exists."""
        sweep = {"space": {"rate": [1, 2]}, "checkpoint_s": 0} | sweep
        self.write(gate=str(self.gate), pids=str(self.pids), cpus=0.5, sweep=sweep)

    def start(self, *args, command="sweep"):
        arguments = [SKYSWEEP, command, "job.json", "--name", self.name, "--json", *args]
        with (self.directory / "out").open("w") as out, (self.directory / "err").open("w") as err:
            self.processes.append(
                subprocess.Popen(arguments, cwd=self.directory, stdout=out, stderr=err, process_group=0)
            )
        return self.processes[-1]

    def wait(self, code=0):
        assert self.processes[-1].wait(400) == code, self.stderr
        return json.loads((self.directory / "out").read_text() or "null")

    def run(self, *args, code=0, command="sweep"):
        self.start(*args, command=command)
        return self.wait(code)

    @property
    def stderr(self):
        return (self.directory / "err").read_text()

    @property
    def storage(self):
        return open_storage(os.environ.get("SKYSWEEP_STORAGE") or f"{os.environ['SKYSWEEP_HOME']}/sweeps") / self.name

    @property
    def trials(self):
        return list(SweepState.read(self.storage).trials.values())

    def wait_until(self, condition):
        def is_satisfied():
            assert self.processes[-1].poll() is None, self.stderr
            return condition()

        return _wait_until(is_satisfied)

    def wait_for_gate(self, trials=2):
        self.wait_until(lambda: [trial.steps for trial in self.trials] == [5] * trials)

    def runs(self):
        client = connect()
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        matches = client.search_runs(experiments, f"tags.`skysweep.sweep` = '{self.name}'")
        runs = {run.data.tags["skysweep.trial"]: run for run in matches}
        assert len(runs) == len(matches), "a trial has two runs"
        return runs

    def get_metric_curve(self, run, metric="train/skill"):
        return sorted((point.step, point.value) for point in connect().get_metric_history(run.info.run_id, metric))

    def assert_complete_curves(self, trials=2, steps=10):
        runs = self.runs()
        parent = runs.pop("parent")
        assert (parent.info.status, len(runs)) == ("FINISHED", trials)
        for run in runs.values():
            rate = float(run.data.params["rate"])
            assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", parent.info.run_id)
            assert self.get_metric_curve(run) == [(step, step * rate) for step in range(1, steps + 1)]
            assert self.get_metric_curve(run, "eval/skill")[-1] == (steps, steps * rate)
        return runs

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()


@pytest.fixture
def job(tmp_path):
    with contextlib.closing(Job(tmp_path)) as job:
        yield job


@pytest.fixture
def current_job(job, monkeypatch):
    """`job`, with its directory as the working directory of this process."""
    monkeypatch.chdir(job.directory)
    monkeypatch.syspath_prepend(job.directory)
    monkeypatch.delitem(sys.modules, "toy", raising=False)  # imported by an earlier test from another directory
    monkeypatch.setenv(TRUST_VARIABLE, "0")  # restored afterwards, since a `Worker` sets it for its process
    return job


@pytest.fixture(scope="session")
def wait_for():
    return _wait_until


@pytest.fixture(scope="session")
def free_ports():
    def find_ports(count):
        with contextlib.ExitStack() as stack:
            return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]

    return find_ports


@pytest.fixture(scope="session")
def run_in_namespace():
    """Runs a shell script as root of a new user, mount and network namespace, which has only loopback."""
    prefix = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs ip, and unshare with user namespaces")

    def run(script, cwd, env=None):
        env = os.environ | {"PATH": f"{Path(SKYSWEEP).parent}:{os.environ['PATH']}"} | (env or {})
        completed = subprocess.run(
            [*prefix, f"ip link set lo up\n{script}"], cwd=cwd, env=env, capture_output=True, text=True
        )
        assert completed.returncode == 0, completed.stderr
        return completed

    return run
