"""Real processes are killed, and each curve in MLflow must be complete and free of duplicates."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3
import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from skysweep.cluster.ray.session import make_loopback_environment
from skysweep.cluster.sweep import control
from skysweep.cluster.sweep.sync import sync_sweep
from skysweep.cluster.tracking.client import connect

pytestmark = pytest.mark.slow


def list_alive(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    if isinstance(process, subprocess.Popen):
        process.wait()


@pytest.fixture
def s3(tmp_path, free_ports, wait_for, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("needs weed, of SeaweedFS")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "sweeper")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("SKYSWEEP_STORAGE", "s3://sweeps/team")
    (directory := tmp_path / "weed").mkdir()
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={directory}", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-master.peers=none", *(f"-{name}={port}" for name, port in ports.items())]
    with (directory / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
    client = boto3.Session().client("s3", config=Config(retries={"max_attempts": 0}))

    def accepts_writes():
        assert server.poll() is None, (directory / "log").read_text()
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket="sweeps")
        with contextlib.suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket="sweeps", Key="ready", Body=b"ready")

    try:
        wait_for(accepts_writes)
        yield
    finally:
        kill_tree(server)
        for port in ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):  # it ignores TMPDIR
                socket.unlink()


@pytest.fixture(scope="module")
def orphans(wait_for):
    """Processes that must exit by themselves. Ray's agents take a minute, during which the other tests run."""
    processes = []
    yield processes
    wait_for(lambda: not list_alive(processes))


@pytest.mark.parametrize("storage", ["directory", "s3"])
def test_killed_driver_resumes_from_its_checkpoints(job, storage, request, orphans):
    if storage == "s3":
        request.getfixturevalue("s3")
    job.write_gated()
    driver = job.start()
    job.wait_for_gate()
    job.wait_until(lambda: len(job.runs()) == 3)
    orphans += psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    assert control.get_status(job.name)["state"] == "interrupted"
    if storage == "directory":
        sync_sweep(job.name)
        assert {run.info.status for run in job.runs().values()} == {"KILLED"}

    job.gate.touch()
    job.run()
    for run in job.assert_complete_curves().values():
        assert run.data.tags["skysweep.restore.1"].startswith("from step 5")
    assert len([name for name in job.storage.list() if name.endswith(".zip")]) == 2


def test_killed_trial_and_sync_process_restart(job):
    job.write_gated(checkpoint_s=3600)  # so steps 1 to 5 are trained twice
    driver = job.start()
    job.wait_for_gate()
    os.kill(int(next(job.pids.iterdir()).name), signal.SIGKILL)
    (sync_process,) = [
        process
        for process in list_alive(psutil.Process(driver.pid).children())
        if "sync_process" in " ".join(process.cmdline())
    ]
    sync_process.kill()
    job.wait_until(lambda: "restarts after" in job.stderr)
    job.gate.touch()
    assert sorted(trial["restores"] for trial in job.wait()["trials"]) == [0, 1]
    job.assert_complete_curves()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_saves_checkpoints_and_leaves_no_process(job, number, wait_for):
    job.write_gated(checkpoint_s=3600)
    driver = job.start()
    job.wait_for_gate()
    descendants = psutil.Process(driver.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)  # Ctrl-C reaches the whole group
    assert job.wait(128 + number)["state"] == "interrupted"
    wait_for(lambda: not list_alive(descendants), timeout_s=5)
    assert [trial.checkpoints[-1].steps for trial in job.trials] == [5, 5]
    assert {run.info.status for run in job.runs().values()} == {"KILLED"}
    job.gate.touch()
    job.run()
    job.assert_complete_curves()


def test_sweep_exits_with_one_line_when_ray_dies(job, wait_for):
    job.write_gated(concurrency=1)
    driver = job.start()
    job.wait_for_gate(trials=1)
    descendants = psutil.Process(driver.pid).children(recursive=True)
    next(process for process in descendants if process.name() == "raylet").kill()
    job.wait(code=1)
    assert job.stderr.splitlines()[-1].startswith("error: Ray's node on this machine has ended")
    assert (control.get_status(job.name)["state"], job.trials[0].state, job.trials[0].saved_steps) == (
        "failed",
        "waiting",
        5,
    )
    wait_for(lambda: not list_alive(descendants))


def test_failures_are_isolated_and_only_a_silent_trial_times_out(job):
    hung = {"hang_once": str(job.directory / "hung")}
    variants = {"nan": {"nan_at": 4}, "crash": {"crash_at": 3}, "hung": hung, "healthy": {"evaluation_s": 10}}
    job.write(cpus=0.5, sweep={"variants": variants, "retries": 1, "stall_s": 8})
    result = job.run()
    assert [trial["status"] for trial in result["trials"]] == ["FAILED", "FAILED", "FINISHED", "FINISHED"]
    nan, crash, hung, healthy = (job.runs()[str(number)] for number in range(4))
    assert (nan.info.status, nan.data.tags["skysweep.error"]) == ("FAILED", "FloatingPointError: the loss is NaN")
    assert (
        "toy.py" in Path(connect().download_artifacts(crash.info.run_id, "error.txt", str(job.directory))).read_text()
    )
    assert ("skysweep.restores" not in nan.data.tags, crash.data.tags["skysweep.restores"]) == (True, "1")
    assert "reported nothing" in hung.data.tags["skysweep.restore.1"]
    assert "skysweep.restores" not in healthy.data.tags
    assert [len(job.get_metric_curve(run)) for run in (nan, crash, hung, healthy)] == [
        3,
        0,
        10,
        10,
    ]  # no checkpoint covers the crash


def test_sweep_resumes_after_a_full_disk(job, run_in_namespace):
    job.write(checkpoint_bytes=300_000, sweep={"space": {"rate": [1, 2]}, "checkpoint_s": 0})
    (job.directory / "disk").mkdir()
    run_in_namespace(
        f"""
        mount -t tmpfs -o size=1m tmpfs disk
        ! skysweep sweep job.json --name {job.name} 2> err || exit 1
        mount -o remount,size=64m disk
        skysweep sweep job.json --name {job.name}
        """,
        job.directory,
        {"SKYSWEEP_STORAGE": "disk"},
    )
    assert "Traceback" not in job.stderr
    assert "No space left on device" in job.stderr.splitlines()[-1]
    job.assert_complete_curves()


TWO_NODES = """
import os, time
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
worker = cluster.add_node(num_cpus=1)
with open("nodes.new", "w") as file:
    print(cluster.address, worker.all_processes["raylet"][0].process.pid, file=file)
os.rename("nodes.new", "nodes")
time.sleep(3600)
"""


def test_trials_of_a_lost_node_resume_on_another(job, monkeypatch, wait_for, request):
    for name, value in make_loopback_environment(job.directory / "home").items():
        monkeypatch.setenv(name, value)
    ray_directory = tempfile.mkdtemp(dir="/tmp")  # short, for sockets; Ray's shared directory would keep its address
    request.addfinalizer(lambda: shutil.rmtree(ray_directory, ignore_errors=True))
    monkeypatch.setenv("RAY_TMPDIR", ray_directory)
    cluster = subprocess.Popen([sys.executable, "-c", TWO_NODES], cwd=job.directory)
    request.addfinalizer(lambda: kill_tree(cluster))
    wait_for(lambda: (job.directory / "nodes").exists() or cluster.poll() is not None)
    address, raylet = (job.directory / "nodes").read_text().split()
    assert Path(ray_directory, "ray", "ray_current_cluster").read_text() == address
    monkeypatch.setenv("RAY_ADDRESS", address)
    job.write_gated()
    job.start("cpus=1")
    job.wait_for_gate()
    kill_tree(psutil.Process(int(raylet)))
    job.wait_until(lambda: "restarts after" in job.stderr)
    job.gate.touch()
    assert sorted(trial["restores"] for trial in job.wait()["trials"]) == [0, 1]
    job.assert_complete_curves()
