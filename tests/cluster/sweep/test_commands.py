"""The commands, on a private Ray and SQLite."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from skysweep.cluster.sweep import control, run_sweep
from skysweep.cluster.tracking.client import connect
from skysweep.cluster.tracking.runs import fetch_model, list_runs
from skysweep.core.errors import SkysweepError

pytestmark = pytest.mark.slow


def test_sweep_ranks_reports_extends_and_rejects_a_change(job, skysweep):
    for package in ("envs", "agents"):  # a user's packages must not shadow skysweep's
        (job.directory / package).mkdir()
        (job.directory / package / "__init__.py").touch()
    shutil.move(job.directory / "toy.py", job.directory / "agents")
    sweep = {"space": {"rate": [1, 3], "width": [1, 2]}, "seeds": 2}
    job.write(kind="agents.toy:Toy", pids=str(job.pids), sweep=sweep)
    result = job.run("sweep.concurrency=2")

    runs = job.assert_complete_curves(trials=8)
    parent = job.runs()["parent"]
    assert result["parent_run_id"] == parent.info.run_id
    assert {(t["run_id"], t["status"]) for t in result["trials"]} == {
        (r.info.run_id, "FINISHED") for r in runs.values()
    }
    assert (result["best"]["values"]["rate"], result["best"]["mean"], result["best"]["confirmed"]) == (3, 30, 29.5)
    assert len(list(job.pids.iterdir())) <= 4, "actors are reused"
    for run in runs.values():
        assert {"metrics/mAP50_B_", "system/cpu_utilization_percentage"} <= run.data.metrics.keys()
    assert (runs["1"].data.params["seed"], runs["1"].data.tags["skysweep.setting"]) == ("1", "rate=1 width=1")
    files = {artifact.path for artifact in connect().list_artifacts(parent.info.run_id)}
    assert files == {"config.yaml", "report.html", "leaderboard.csv", "curves.png", "importance.png"}
    assert (fetch_model(job.name) / "skill.json").read_text() == "30.0"
    assert len(json.loads(skysweep("runs", job.name, "--json").stdout)["runs"]) == 8

    job.run("luck=1", code=1)
    assert "luck: 0.0 -> 1.0" in job.stderr
    assert job.run()["trials"] == result["trials"]

    assert job.run("stop.steps=15", "sweep.seeds=3")["best"]["mean"] == 45
    job.assert_complete_curves(trials=12, steps=15)
    assert (fetch_model(job.name) / "skill.json").read_text() == "45.0"
    assert len([name for name in job.storage.list() if name.endswith(".zip")]) == 12


def test_time_budget_ends_the_sweep_and_scores_its_trial(job):
    sweep = {"search": "random", "space": {"rate": {"low": 1, "high": 2}}, "budget": {"time_s": 8}, "concurrency": 1}
    job.write(cpu_s=0.05, stop={"steps": 10**9}, sweep=sweep)
    result = job.run()
    (trial,) = result["trials"]
    assert (result["state"], trial["state"], trial["status"]) == ("finished", "cut", "FINISHED")
    assert (trial["score"] or 0) == pytest.approx(trial["steps"] * trial["values"]["rate"])


def test_train_records_one_run_and_uses_only_loopback(job, run_in_namespace):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    job.name += "-étude界"
    (job.directory / "home").mkdir()
    (job.directory / "configs").mkdir()
    (job.directory / "configs" / "note.txt").write_text("beside the config")
    (job.directory / "configs" / "one.yaml").write_text("kind: toy:Toy\ndata: note.txt\ncpus: 3\nseed: 7")
    completed = run_in_namespace(
        f"""
        ip address add 10.9.9.9/24 dev lo
        ip route add default dev lo src 10.9.9.9
        strace -f --seccomp-bpf -qq -e trace=connect,bind,sendto -o calls \
            skysweep train configs/one.yaml sweep.stall_s=7200 --name {job.name} --json
        """,
        job.directory,
        {"HOME": str(job.directory / "home")},
    )
    calls = (job.directory / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not [path for path in (job.directory / "home").rglob("*") if path.is_file()]

    result, (run,) = json.loads(completed.stdout), job.runs().values()
    assert (result["run_id"], result["data"]) == (run.info.run_id, "beside the config")
    assert (run.info.status, run.data.params["seed"]) == ("FINISHED", "7")
    assert "skysweep.version.ray" in run.data.tags
    assert {artifact.path for artifact in connect().list_artifacts(run.info.run_id)} == {
        "config.yaml",
        "model",
        "summary.json",
    }
    assert job.name in [row["name"] for row in list_runs(None, 50)]


def test_stop_saves_checkpoints_and_a_second_driver_is_rejected(job, skysweep):
    job.write_gated(checkpoint_s=3600)
    job.start()
    job.wait_for_gate()
    second = skysweep("sweep", "job.json", "--name", job.name, cwd=job.directory)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert f"in use by process {job.processes[0].pid}" in second.stderr
    assert control.get_status(job.name)["counts"] == {"running": 2}

    control.stop_sweep(job.name)
    assert job.wait()["state"] == control.get_status(job.name)["state"] == "stopped"
    assert [trial.checkpoints[-1].steps for trial in job.trials] == [5, 5]
    assert {run.info.status for run in job.runs().values()} == {"KILLED"}


def test_pbt_keeps_each_step_count_and_logs_its_changes(current_job):
    space = {"rate": {"low": 0.1, "high": 10, "log": True}}
    sweep = {"search": "random", "space": space, "scheduler": "pbt", "pbt": {"every_steps": 5}, "budget": {"trials": 4}}
    current_job.write(stop={"steps": 30}, sweep=sweep | {"concurrency": 2})
    assert run_sweep("job.json", current_job.name, quiet=True).state == "finished"
    runs = current_job.runs()
    assert any(trial.copies for trial in current_job.trials)
    for trial in current_job.trials:
        run = runs[str(trial.number)]
        assert [step for step, _ in current_job.get_metric_curve(run)] == list(range(1, trial.steps + 1))
        history = [(copy["step"], copy["values"]["rate"]) for copy in trial.copies]
        assert current_job.get_metric_curve(run, "pbt/rate") == [(0, float(run.data.params["rate"])), *history]


def test_dry_run_lists_trials_and_stores_nothing(job):
    job.write(sweep={"variants": {"slow": {"rate": 1}, "big": {"rate": 2, "cpus": 2}}, "seeds": 2})
    plan = job.run("--dry-run")
    rows = [(trial["setting"], trial["seed"], trial["resources"]["CPU"]) for trial in plan["trials"]]
    assert rows == [("slow", 0, 1), ("slow", 1, 1), ("big", 0, 2), ("big", 1, 2)]
    assert not job.storage.list()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("cpus=10000", "a trial needs 1 x (10000 CPU)"),
        ("rat=2", "did you mean 'rate'"),
        ("sweep.resources.TPU=1", "TPU"),
    ],
)
def test_invalid_input_prints_one_line_and_stores_nothing(job, override, cause):
    job.write()
    job.run(override, code=1)
    assert cause in job.stderr
    assert job.stderr.count("\n") == 1
    assert not job.storage.list()


def test_incompatible_msgpack_prints_one_line(job, monkeypatch):
    (metadata_directory := job.directory / "old" / "msgpack_python-0.5.6.dist-info").mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: msgpack-python\nVersion: 0.5.6\n")
    monkeypatch.setenv("PYTHONPATH", str(metadata_directory.parent))
    job.write()
    job.run(code=1, command="train")
    assert job.stderr.startswith("error: msgpack-python, which the airsim package installs, breaks Ray")
    assert job.stderr.count("\n") == 1


def test_unreachable_cluster_prints_one_line(job, free_ports, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_ports(1)[0]}")
    job.write()
    job.run(code=1)
    assert job.stderr.splitlines()[-1].startswith(f"error: RAY_ADDRESS={os.environ['RAY_ADDRESS']}: cannot connect")


@pytest.mark.parametrize("name", ["missing", "it's", "0" * 32, str(Path("no", "such.pt"))])
def test_unknown_run_is_named_in_the_error(name):
    with pytest.raises(SkysweepError, match="no such file, directory or run"):
        fetch_model(name)
