"""Against a real `mlflow server` with basic auth, reached through a relay that the tests switch off and on."""

import itertools
import json
import math
import os
import runpy
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from skysweep.cluster.sweep.sync import sync_sweep
from skysweep.cluster.tracking import client
from skysweep.cluster.tracking.client import connect
from skysweep.cluster.tracking.replicator import MlflowReplicator
from skysweep.cluster.tracking.runs import fetch_model
from skysweep.cluster.tracking.server import run_mlflow_server
from skysweep.core.errors import SkysweepError

Relay = runpy.run_path(str(Path(__file__).with_name("relay.py")))["Relay"]
RecordedSweep = runpy.run_path(str(Path(__file__).with_name("recorded.py")))["RecordedSweep"]
PASSWORD = "only-for-this-test"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server_port(tmp_path_factory, free_ports):
    directory, (port,) = tmp_path_factory.mktemp("server"), free_ports(1)
    (directory / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{directory}/auth.db\nadmin_username = admin\n"
        f"admin_password = {PASSWORD}\nauth_cache_ttl_seconds = 600\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_AUTH_CONFIG_PATH", str(directory / "auth.ini"))
        patch.setenv("MLFLOW_FLASK_SERVER_SECRET_KEY", PASSWORD)
        options = ["--app-name", "basic-auth", "--artifacts-destination", str(directory / "artifacts")]
        with run_mlflow_server(f"sqlite:///{directory}/mlflow.db", port, options):
            yield port


@pytest.fixture
def relay(server_port, monkeypatch):
    with Relay(server_port) as relay:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", relay.url)
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        yield relay


def test_training_continues_during_outage_and_mlflow_catches_up(job, relay):
    job.write_gated(space={}, variants={"first": {"gate": str(job.directory / "gate-1")}, "second": {"rate": 2}})
    job.start()
    job.wait_for_gate()
    job.wait_until(lambda: len(job.runs()) == 3)
    relay.is_down = True
    (job.directory / "gate-1").touch()
    job.wait_until(lambda: job.trials[0].state == "finished" and "results wait in the spool" in job.stderr)
    relay.is_down = False
    job.wait_until(lambda: job.runs()["0"].info.status == "FINISHED")
    job.gate.touch()
    assert job.wait()["tracking_error"] is None
    job.assert_complete_curves()


def test_sync_is_idempotent_when_responses_are_lost(job, relay, skysweep):
    relay.is_down = True
    job.write(sweep={"space": {"rate": [1, 2]}})
    result = job.run()
    assert (result["state"], result["parent_run_id"], result["best"]["mean"]) == ("finished", None, 20)
    assert result["tracking_error"]

    relay.is_down = False
    refused = skysweep("sync", job.name, env={"MLFLOW_TRACKING_PASSWORD": "mistyped-password"})
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "MLFLOW_TRACKING_PASSWORD" in refused.stderr

    for path in (
        b"runs/create",
        b"runs/log-batch",
        b"runs/update",
        b"runs/set-tag",
    ):  # the server applies the request, and the response is lost
        relay.loses_reply_to = path
        with pytest.raises(SkysweepError):
            sync_sweep(job.name)
    relay.loses_reply_to = None
    assert json.loads(skysweep("sync", job.name, "--json").stdout)["synced"][0]["runs"] == 3
    job.assert_complete_curves()


def test_deleted_run_does_not_block_other_runs(job, relay):
    job.write_gated()
    job.start()
    connect().delete_run(job.wait_until(lambda: job.runs().get("0")).info.run_id)
    job.gate.touch()
    assert job.wait()["tracking_error"] is None
    job.assert_complete_curves(trials=1)


def record_sweep():
    return (
        RecordedSweep("sweep.space.ppo.lr=[0.25,0.5]")
        .add_setting({"ppo.lr": 0.25}, 0.25)
        .add_setting({"ppo.lr": 0.5}, 0.75)
    )


def test_metrics_artifacts_and_registry_fail_independently(relay):
    sweep, requests = record_sweep().close_sweep(report=True), []
    relay.get_error_response = lambda request: (
        request.startswith(b"PUT /api/2.0/mlflow-artifacts") and (403, b"no bucket")
    )
    assert "sending artifacts: 403" in sweep.replicate().error
    assert [run.info.status for run in sweep.get_runs().values()] == ["FINISHED"] * 3
    assert sweep.get_steps("1") == [10, 20, 30]
    with pytest.raises(SkysweepError, match="has no model, because MLflow has not received one"):
        fetch_model(sweep.name)

    relay.get_error_response = lambda request: (
        requests.append(request) or (b"registered-models" in request and (404, b"absent"))
    )
    with pytest.raises(SkysweepError, match="sending registry"):
        sync_sweep(sweep.name)
    assert not [request for request in requests if b"runs/update" in request], "results are not sent again"
    assert (fetch_model(sweep.name) / "team.json").is_file()

    relay.get_error_response = lambda request: None
    sync_sweep(sweep.name)
    assert connect().get_model_version_by_alias(sweep.name, "best").run_id == sweep.get_runs()["1"].info.run_id
    assert sweep.get_runs()["parent"].data.tags["skysweep.synced"] == str(sweep.journal.ledger.segments)


def test_rate_limit_delays_replication_without_losing_progress(relay, monkeypatch):
    sweep, errors = record_sweep().close_sweep(report=True), []
    with monkeypatch.context() as patch:
        patch.setattr(client, "_RATE_LIMIT_DELAYS_S", ())
        for _ in range(3):  # each attempt's quota ends once it has finished one of the three runs
            passed = [b""]
            relay.get_error_response = lambda request, passed=passed: (
                (429, b"slow down") if any(b"runs/update" in earlier for earlier in passed) else passed.append(request)
            )
            errors.append(sweep.replicate().error)
        assert "rate limit" in errors[0]
        relay.get_error_response = lambda request: None
        assert [run.info.status for run in sweep.get_runs().values()] == ["FINISHED"] * 3

    monkeypatch.setattr(client, "_RATE_LIMIT_DELAYS_S", (0.01,) * 9)
    count = itertools.count()
    relay.get_error_response = lambda request: next(count) % 9 in (0, 1) and (429, b"slow down")
    sync_sweep(sweep.name)
    assert (fetch_model(sweep.name) / "team.safetensors").stat().st_size
    assert len(connect().search_model_versions(f"name = '{sweep.name}'")) == 1
    assert sweep.get_steps("0") == sweep.get_steps("1") == [10, 20, 30]


def test_older_server_gets_names_without_colons_and_truncated_params(relay):
    error_messages = iter(
        ["Invalid metric name: 'a:b'. Names may only contain", "Param value 'x' exceeded length limit"]
    )

    def reject_like_old_server(request):
        if b"logged-models" in request:
            return 404, b"Not Found"
        message = b"log-batch" in request and next(error_messages, None)
        return message and (400, json.dumps({"error_code": "INVALID_PARAMETER_VALUE", "message": message}).encode())

    sweep, relay.get_error_response = RecordedSweep(), reject_like_old_server
    sweep.finish_trial(sweep.train(sweep.start(), 10, 20, **{"train/reward/terms:effort": 1.0}), 0.5)
    sync_sweep(sweep.close_sweep().name)
    assert sweep.get_steps("0", "train/reward/terms_effort") == [10, 20]
    assert max(map(len, sweep.get_runs()["0"].data.params.values())) == 500


def test_server_deletes_replaced_artifacts_and_accepts_a_cleared_metric_twice(relay):
    sweep = record_sweep()
    sweep.trials[1].confirmed_score = 0.7
    sweep.storage.write(f"{sweep.trials[1].output}/failure.txt", b"of the first model")
    sweep.close_sweep().replicate()
    sweep.finish_trial(sweep.train(sweep.resume(sweep.trials[1], 40), 40), 0.8).confirmed_score = None
    sweep.close_sweep().replicate()
    resend = [("results", "parent")]
    status = MlflowReplicator(sweep.storage, sweep.id, resend).drain(sweep.journal.ledger.segments, 0, print)
    runs = sweep.get_runs()
    assert status.error is None and math.isnan(runs["parent"].data.metrics["best/confirmed"])
    assert "failure.txt" not in client.Artifacts(runs["1"].info.artifact_uri).list_sizes()


def test_ui_serves_local_store_until_sigint(job, free_ports):
    (port,) = free_ports(1)
    connect().create_experiment(job.name)
    command = [Path(sys.executable).with_name("skysweep"), "ui", "--port", str(port), "--no-browser"]
    with (job.directory / "err").open("w") as err:
        job.processes.append(subprocess.Popen(command, stderr=err, cwd=job.directory))
    job.wait_until(lambda: "MLflow is at" in job.stderr)
    url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name={job.name}"
    with urllib.request.urlopen(url) as reply:
        assert json.load(reply)["experiment"]["name"] == job.name
    os.kill(job.processes[0].pid, signal.SIGINT)
    assert job.processes[0].wait(60) == 0
    with pytest.raises(OSError):
        urllib.request.urlopen(url)
