"""The commands, on a real Ray job server with token authentication."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import requests

from skysweep.cluster.ray.session import make_loopback_environment
from skysweep.cluster.submit.archive import Archive
from skysweep.cluster.submit.job import UnreachableError, wait_until
from skysweep.cluster.submit.ray_job_backend import RayJobBackend

from .network import poll_until
from .sample_project import write_job_directory

URL = "http://127.0.0.1:8265"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def token(network, tmp_path_factory):
    """Start a head without the venv on its PATH and without storage or MLflow variables, and yield its token."""
    directory = tmp_path_factory.mktemp("head")
    env = os.environ | make_loopback_environment(directory) | {"PATH": os.defpath}
    ray = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--num-cpus=1", "--no-monitor"]
    with tempfile.TemporaryDirectory(dir="/tmp") as short, (directory / "log").open("w") as log:
        # The PID namespace hides other tests' Ray processes, and killing it kills all descendants.
        command = ["unshare", "--pid", "--mount-proc", "--kill-child", *ray, "--object-store-memory=100000000"]
        head = subprocess.Popen(command, env=env | {"RAY_TMPDIR": short}, cwd=directory, stdout=log, stderr=log)
        try:
            poll_until(lambda: requests.get("http://127.0.0.1:52365/api/healthz").ok and requests.get(URL).ok)
            yield env["RAY_AUTH_TOKEN"]
        finally:
            head.kill()
            head.wait()
            poll_until(lambda: shutil.rmtree(short) or True)


@pytest.fixture
def user(token, skysweep, tmp_path):
    """Runs the command in a project directory."""
    directory = write_job_directory(tmp_path / "job")
    default_env = {
        "HOME": str(tmp_path),
        "SKYSWEEP_HOME": str(tmp_path / "home"),
        "SKYSWEEP_STORAGE": str(tmp_path / "storage"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/tracking.db",
        "RAY_AUTH_TOKEN": token,
    }
    return lambda *arguments, **env: skysweep(*arguments, env=default_env | env, cwd=directory)


def parse_json(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_job_with_user_code_runs_stops_and_resumes(user, tmp_path):
    submit = ("submit", "count.yaml", f"gate={tmp_path}/gate", "--json")
    sent = parse_json(user(*submit, RAY_ADDRESS=URL))
    assert sent["files"] == [".inputs/0/table.txt", "agents/__init__.py", "agents/counting.py", "envs/units.py"]
    assert "still" in user(*submit, "--ray", URL).stderr
    poll_until(
        lambda: json.loads(user("status", "count", "--local", "--json").stdout or "{}").get("steps"), poll_interval_s=2
    )
    assert parse_json(user("status", "count", "--json"))["state"] == "running"
    assert "count: running" in user("status", "--ray", URL).stdout

    assert parse_json(user("stop", "count", "--json"))["state"] == "stopped"
    assert "Starting count" in user("logs", "count").stdout
    stopped = parse_json(user("status", "count", "--local", "--json"))
    assert stopped["state"] == "interrupted"
    local = user("logs", "count", "--local", "--follow")
    assert local.returncode == 1 and local.stdout.startswith(f"trial 0: waiting; {stopped['steps']} steps")

    (tmp_path / "gate").touch()
    again = user(*submit, "--ray", URL, "--follow")
    assert parse_json(again)["state"] == "succeeded" and again.stderr.count("Resuming count") == 1
    (trial,) = parse_json(user("status", "count", "--local", "--json"))["trials"]
    assert (trial["score"], trial["steps"]) == (42, stopped["steps"] + 1)
    assert parse_json(user("stop", "count", "--local", "--json"))["state"] == "finished"
    assert [run["status"] for run in parse_json(user("runs", "--json"))["runs"]] == ["FINISHED"]


def test_name_can_be_resubmitted_immediately_after_its_job_ends(token, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    server = RayJobBackend(URL)
    for key in ("first", "second", "third"):
        server.submit("again", Archive.pack(json.dumps({key: 1}), {}))
        assert wait_until(lambda: server.job("again").has_ended, 120)
        assert f"{key}: unknown key" in server.job("again").detail


def test_terminated_submitter_exits_after_its_job(token, tmp_path):
    for name, data in Archive.pack("{}", {}).to_chunks(1000).items():
        (tmp_path / name).write_bytes(data)
    job = f"sh -c 'echo begun; until [ -e {tmp_path}/gate ]; do sleep 0.2; done; echo saved'"
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "SKYSWEEP_RECONNECT_TIMEOUT_S": "60"}
    env |= {"RAY_DASHBOARD_ADDRESS": "127.0.0.1:8265", "RAY_JOB_SUBMISSION_ID": "carried"}
    command = [sys.executable, "-m", "skysweep.cluster.submit.submitter", tmp_path, job]
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True) as submitter:
        try:
            assert "begun\n" in iter(submitter.stdout.readline, "")
            submitter.terminate()
        finally:
            (tmp_path / "gate").touch()
        assert "saved" in submitter.stdout.read().splitlines()
    assert submitter.returncode == 0


def test_explicit_address_overrides_ray_variables(token, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://127.0.0.1:1")
    assert RayJobBackend(URL).check() == f"Ray at {URL}, accepts jobs"
    assert os.environ["RAY_API_SERVER_ADDRESS"] == "http://127.0.0.1:1"


def test_request_times_out_when_server_does_not_respond(network, monkeypatch):
    monkeypatch.setattr("skysweep.cluster.submit.ray_job_client.TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnreachableError, match="TimeoutError"):
        RayJobBackend("{}:{}".format(*silent.getsockname())).jobs()


def test_follow_fails_with_cause_of_failed_job(user):
    result = user("submit", "quick", "--name", "bad", "--ray", URL, "--env", "SKYSWEEP_STORAGE=ftp://x", "--follow")
    assert result.returncode == 1
    assert result.stdout.startswith("bad: failed") and "'ftp://x'" in result.stdout
    assert user("logs", "bad", "--follow").returncode == 1


def test_token_is_required_and_read_from_variable_or_file(user, token, tmp_path):
    assert "requires a token" in user("status", "--ray", URL, RAY_AUTH_TOKEN="").stderr
    assert "rejected the token" in user("status", "--ray", URL, RAY_AUTH_TOKEN="wrong").stderr
    (tmp_path / "token").write_text(f"\ufeff{token}\r\n")
    assert not user("status", "--ray", URL, RAY_AUTH_TOKEN="", RAY_AUTH_TOKEN_PATH=str(tmp_path / "token")).returncode


def test_dry_run_submits_nothing_and_prints_no_password(user):
    env = {"MLFLOW_TRACKING_URI": "https://me:hunter2@127.0.0.1:1", "KEY": "hunter2"}
    printed = user("submit", "count.yaml", "--name", "dry", "--ray", URL, "--env", "KEY", "--dry-run", **env).stdout
    assert "skysweep sweep sweep.json" in printed and "hunter2" not in printed
    assert "no such sweep" in user("status", "dry", "--ray", URL).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("status", "--ray", "127.0.0.1:1"), "no response"),
        (("status", "a", "--ray", "http://127.0.0.1:52365"), "not Ray's job server"),
        (("status", "--ray", "ray://127.0.0.1:10001"), "expected a job server's URL"),
        (("status", "--ray", URL, "--kube"), "mutually exclusive"),
        (("submit", "quick", "--ray", URL, "--name", "a; b"), "expected a name"),
        (("logs", "unheard-of"), "unheard-of"),
    ],
)
def test_invalid_input_gives_one_line_error(user, arguments, message):
    result = user(*arguments)
    assert result.returncode and message in result.stderr and result.stderr.count("\n") == 1
