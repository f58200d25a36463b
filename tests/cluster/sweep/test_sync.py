"""Replication, `sync` and `clean`, against MLflow on SQLite."""

import io
import json
import math
import os
import runpy
import shutil
import time
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from click.testing import CliRunner
from PIL import Image

from skysweep.cluster.cli import cli
from skysweep.cluster.config import load_config
from skysweep.cluster.ray.session_cleanup import lock_session
from skysweep.cluster.storage import StorageError
from skysweep.cluster.sweep.clean import Cleaner
from skysweep.cluster.sweep.sync import sync_sweep
from skysweep.cluster.tracking.client import connect, find_experiment
from skysweep.cluster.tracking.event_log import NOTE
from skysweep.cluster.tracking.replicator import MlflowReplicator
from skysweep.cluster.tracking.runs import fetch_model, list_runs
from skysweep.cluster.tracking.store_record import record_store
from skysweep.core.errors import SkysweepError

RecordedSweep = runpy.run_path(str(Path(__file__).with_name("recorded.py")))["RecordedSweep"]
LR = "sweep.space.ppo.lr=[0.25,0.5]"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """A home whose path has every character that is special in a URL."""
    directory = tmp_path_factory.mktemp("odd") / "my hömé 界 %41%20?x#y"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKYSWEEP_HOME", str(directory))
        yield directory


def record_two_settings(report=False):
    return (
        RecordedSweep(LR)
        .add_setting({"ppo.lr": 0.25}, 0.25)
        .add_setting({"ppo.lr": 0.5}, 0.75)
        .close_sweep(report=report)
    )


def get_artifact_path(run):
    return Path(unquote(urlsplit(run.info.artifact_uri).path))


def run_command(*arguments):
    result = CliRunner().invoke(cli, arguments, standalone_mode=False, catch_exceptions=False)
    return result.return_value, result.stdout


def test_registered_model_points_to_winning_trial_in_home_with_special_characters(home):
    sweep = record_two_settings(report=True)
    sync_sweep(sweep.name)
    version, winner = connect().get_model_version_by_alias(sweep.name, "best"), sweep.get_runs()["1"]
    assert (version.run_id, winner.data.params["ppo.lr"]) == (winner.info.run_id, "0.5")
    assert version.description.startswith(
        f"{sweep.name}-0001: ppo.lr=0.5, seed 0. This model's own eval/success_rate is 0.75"
    )
    assert [version.tags[f"skysweep.{key}"] for key in ("setting", "seed", "score")] == ["ppo.lr=0.5", "0", "0.75"]
    assert (fetch_model(sweep.name) / "team.json").is_file()
    assert list(home.parent.iterdir()) == [home]
    assert (home / "mlflow.db").is_file() and get_artifact_path(winner).is_relative_to(home)

    connect().delete_registered_model(sweep.name)
    sync_sweep(sweep.name)
    assert connect().get_model_version_by_alias(sweep.name, "best").run_id == winner.info.run_id


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_missing_segment_is_an_error_and_storage_is_unchanged(has_snapshot):
    sweep = record_two_settings().close_sweep().close_sweep()
    sweep.storage.delete("spool/00000002.json.gz")
    if not has_snapshot:
        sweep.storage.delete("state.json")
    before = sweep.storage.list()
    for attempt in (sync_sweep, Cleaner().delete_sweep):
        with pytest.raises(SkysweepError, match=r"00000002\.json\.gz: is missing"):
            attempt(sweep.name)
    assert sweep.storage.list() == before


def test_deleted_run_is_completed_after_restore():
    sweep = RecordedSweep(LR).add_setting({"ppo.lr": 0.25}, 0.25)
    winner = sweep.train(sweep.start({"ppo.lr": 0.5}), 10)
    sweep.journal.flush()
    replicator = MlflowReplicator(sweep.storage, sweep.id)
    assert replicator.send_results()
    replicator.send_files()
    connect().delete_run(run_id := replicator.get_status().run_ids["1"])
    sweep.finish_trial(sweep.train(winner, 20, 30), 0.75)
    sweep.close_sweep(report=True)
    replicator.drain(sweep.journal.ledger.segments, 0, lambda status: None)
    assert (replicator.get_status().deleted, sweep.get_runs()["parent"].info.status) == (["1"], "FINISHED")
    with pytest.raises(SkysweepError, match=f"its best trial is deleted in MLflow; restore run {run_id}"):
        fetch_model(sweep.name)

    connect().restore_run(run_id)
    assert "is up to date, with 3 runs" in run_command("sync", sweep.name)[1]
    assert (sweep.get_runs()["1"].info.status, sweep.get_steps("1")) == ("FINISHED", [10, 20, 30])
    assert (fetch_model(sweep.name) / "team.json").is_file()

    connect().delete_run(sweep.get_runs()["0"].info.run_id)
    code, text = run_command("sync", sweep.name)
    assert code == 0 and "but not 1 deleted" in text and "up to date" not in text
    with pytest.raises(SkysweepError, match="trial 0 is deleted in MLflow"):
        Cleaner().delete_sweep(sweep.name)


@pytest.mark.parametrize("overrides", [(), (LR,)], ids=["single", "parent"])
def test_deleted_root_run_is_reported_and_loses_nothing(overrides):
    sweep = RecordedSweep(*overrides).add_setting({}, 0.5).close_sweep()
    ids = sweep.replicate().run_ids
    connect().delete_run(root := ids.get("parent", ids["0"]))
    sweep.finish_trial(sweep.train(sweep.resume(sweep.trials[0], 40), 40), 0.75)
    assert f"run {root} is deleted, so results were not recorded" in sweep.close_sweep().replicate().error
    for attempt in (sync_sweep, fetch_model):
        with pytest.raises(SkysweepError, match="is deleted"):
            attempt(sweep.name)
    connect().restore_run(root)
    sync_sweep(sweep.name)
    assert sweep.get_steps("0") == [10, 20, 30, 40]


def test_sync_repairs_missing_points_and_artifacts():
    sweep = RecordedSweep()
    trial = sweep.train(sweep.start(), 10)
    run_id = sweep.replicate().run_ids["0"]
    sweep.train(trial, 20)
    sweep.journal.flush()
    connect().set_tag(run_id, "skysweep.synced", sweep.journal.ledger.segments)
    sweep.finish_trial(sweep.train(trial, 30), 0.5)
    assert (sweep.close_sweep().replicate().error, sweep.get_steps("0")) == (None, [10, 30])
    shutil.rmtree(model := get_artifact_path(sweep.get_runs()["0"]) / "model")
    sync_sweep(sweep.name)
    assert (sweep.get_steps("0"), sweep.get_runs()["0"].info.status) == ([10, 20, 30], "FINISHED")
    assert (model / "team.json").is_file()


def test_model_missing_from_storage_and_mlflow_is_an_error():
    sweep = RecordedSweep().add_setting({}, 0.5).close_sweep()
    sweep.storage.delete_directory(sweep.trials[0].output)
    with pytest.raises(SkysweepError, match="for trial 0, MLflow is still missing the files of trials/0000/output-30"):
        sync_sweep(sweep.name)


def test_rejected_run_blocks_no_other_run_and_user_notes_are_kept():
    sweep = RecordedSweep(LR)
    trials = [sweep.train(sweep.start({"ppo.lr": lr}), 10) for lr in (0.25, 0.5)]
    ids = sweep.replicate().run_ids
    connect().set_tag(ids["1"], NOTE, "my own words")
    sweep.train(trials[0], 20, **{"not (allowed)": 1.0})
    sweep.finish_trial(sweep.train(trials[1], 20, 30), 0.5)
    assert "not (allowed)" in sweep.replicate().error
    sweep.finish_trial(sweep.train(sweep.resume(trials[1], 40), 40), 0.75)
    sweep.close_sweep().replicate()
    note = sweep.get_runs()["1"].data.tags[NOTE]
    assert note.startswith("**Success rate: 75.0%**") and note.endswith("\n\nmy own words") and "50.0%**" not in note
    assert (sweep.get_steps("1"), sweep.get_runs()["1"].info.status) == ([10, 20, 30, 40], "FINISHED")


def test_runs_are_found_beyond_first_page_of_experiments():
    sweep = RecordedSweep().add_setting({}, 0.5).close_sweep()
    sweep.replicate()
    connect().create_experiment("a later one")
    with mock.patch("skysweep.cluster.tracking.client._PAGE_SIZE", 1):
        assert sweep.name in [run["name"] for run in list_runs(None, 50)]
    expected = list_runs(None, 50)
    with mock.patch("skysweep.cluster.tracking.client._MAX_EXPERIMENTS_PER_SEARCH", 1):
        assert list_runs(None, 50) == expected


@pytest.mark.parametrize(
    ("uri", "is_local"),
    [
        ("databricks", False),
        ("databricks://profile", False),
        ("arn:aws:sagemaker:eu-west-1:1:mlflow-tracking-server/x", False),
        ("azureml://example.invalid/mlflow/v1.0/x", False),
        ("https://example.invalid", False),
        ("postgresql+psycopg://example.invalid/db", True),
        ("file:///data/mlruns", True),
        ("/data/ml:runs", True),
    ],
)
def test_only_direct_store_gets_local_artifact_directory(uri, is_local, home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    client = mock.Mock(**{"get_experiment_by_name.return_value": None})  # so that no service is called
    if uri.startswith("databricks"):
        with pytest.raises(SkysweepError, match="set MLFLOW_EXPERIMENT_NAME"):
            find_experiment(client)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/skysweep")
    find_experiment(client)
    assert client.create_experiment.call_args.args[1] == ((home / "artifacts").as_uri() if is_local else None)


def test_clean_verifies_file_contents_and_resumes_after_interruption():
    sweep = record_two_settings()
    sweep.replicate()
    weights = get_artifact_path(sweep.get_runs()["0"]) / "model" / "team.safetensors"
    original, before = weights.read_bytes(), sweep.storage.list()
    weights.write_bytes(bytes(len(original)))
    freed = json.loads(run_command("clean", sweep.name, "--dry-run", "--json")[1])["freed"]
    assert freed[0]["bytes"] > 2 * len(original)
    assert (sweep.storage.list(), weights.read_bytes()) == (before, original)

    sweep.storage.write("notes.txt", b"the user's own")
    fails_midway = mock.patch.object(type(sweep.storage), "delete", side_effect=[None, StorageError("gone"), None])
    with fails_midway, pytest.raises(StorageError):
        Cleaner().delete_sweep(sweep.name)
    sweep.storage.delete_directory("claims")
    assert run_command("clean", sweep.name)[0] == 0
    assert sweep.storage.list() == ["notes.txt"]
    assert (fetch_model(f"{sweep.name}-0000") / "team.safetensors").read_bytes() == original


def test_clean_keeps_unfinished_sweep_and_deletes_nothing_during_outage(monkeypatch, free_ports):
    sweep = RecordedSweep().add_setting({}, 0.5).close_sweep("stopped")
    before = sweep.storage.list()
    with pytest.raises(SkysweepError, match="has not finished"):
        Cleaner().delete_sweep(sweep.name)
    with monkeypatch.context() as patch, pytest.raises(SkysweepError, match="cannot be reached"):
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_ports(1)[0]}")
        Cleaner().delete_sweep(sweep.name, unfinished=True)
    assert sweep.storage.list() == before
    Cleaner().delete_sweep(sweep.name, unfinished=True)
    assert not Path(sweep.storage.uri).exists()


def test_clean_without_name_deletes_only_cached_and_superseded_files(tmp_path, monkeypatch, home):
    monkeypatch.setenv("SKYSWEEP_STORAGE", str(tmp_path / "sweeps"))
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    sweep, orphan = (
        RecordedSweep().add_setting({}, 0.5).close_sweep(),
        RecordedSweep().add_setting({}, 0.5).close_sweep(),
    )
    sweep.replicate()
    old_output, old_copy = sweep.trials[0].output, fetch_model(sweep.name)
    sweep.finish_trial(sweep.train(sweep.resume(sweep.trials[0], 40), 40), 0.75, selected_steps=30)
    sweep.close_sweep().replicate()
    orphan.replicate()
    recent_copy, only_copy = fetch_model(sweep.name), fetch_model(orphan.name)
    connect().delete_run(orphan.get_runs()["0"].info.run_id)
    for copy in (old_copy, only_copy):
        os.utime(copy, (0, 0))
    ended, live, users = sessions = [tmp_path / "ray" / f"session_2030-01-0{day}" for day in (1, 2, 3)]
    for session in sessions:
        session.mkdir(parents=True)
    with lock_session(ended.name):
        (ended / "log").write_text("ended")
    with lock_session(live.name):
        assert run_command("clean")[0] == 0
    outputs = [Path(sweep.storage.uri, output) for output in (old_output, sweep.trials[0].output)]
    assert [path.exists() for path in (outputs[0], old_copy, ended)] == [False] * 3
    assert [path.exists() for path in (outputs[1], recent_copy, only_copy, live, users)] == [True] * 5

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "elsewhere")
    assert sync_sweep(sweep.name).error is None


def test_parent_follows_a_new_winner_without_new_training_steps():
    sweep = RecordedSweep(LR).add_setting({"ppo.lr": 0.25}, 0.25)
    sweep.trials[0].confirmed_score = 0.2
    sweep.storage.write(f"{sweep.trials[0].output}/flight.gif", make_gif())
    failed = sweep.fail_trial(sweep.train(sweep.start({"ppo.lr": 0.5}), 30), "the simulator is gone")
    sweep.close_sweep(report=True).replicate()
    parent = sweep.get_runs()["parent"]
    (get_artifact_path(parent) / "best" / "mine.txt").write_text("uploaded by the user")
    assert (parent.data.metrics["best/mean"], parent.data.metrics["best/confirmed"]) == (0.25, 0.2)
    assert (get_artifact_path(parent) / "best" / "0000-flight.gif").is_file()

    sweep.finish_trial(sweep.resume(failed, 30), 0.75)
    sweep.close_sweep(report=True).replicate()
    runs = sweep.get_runs()
    assert runs["parent"].data.metrics["best/mean"] == 0.75
    assert math.isnan(runs["parent"].data.metrics["best/confirmed"])
    assert [run["score"] for run in list_runs(None, 50) if run["name"] == sweep.name] == [0.75]
    assert [path.name for path in (get_artifact_path(parent) / "best").iterdir()] == ["mine.txt"]
    assert f"/runs/{runs['1'].info.run_id}" in runs["parent"].data.tags[NOTE]

    failed.confirmed_score = 0.7
    sweep.close_sweep()
    connect().set_tag(parent.info.run_id, "skysweep.state", "edited")  # makes `sync` resend every point
    sync_sweep(sweep.name)
    assert sweep.get_runs()["parent"].data.metrics["best/confirmed"] == 0.7
    assert sweep.get_steps("parent", "best/mean") == [60, 61, 62]


def make_gif():
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4)).save(buffer, "gif")
    return buffer.getvalue()


def test_user_description_of_model_version_survives_extension(monkeypatch):
    monkeypatch.setenv("SKYSWEEP_MODEL_PREFIX", "main.uav.")
    sweep = record_two_settings(report=True)
    sweep.replicate()
    name = f"main.uav.{sweep.name}"
    connect().update_model_version(name, "1", "Flown on Tuesday.")
    sweep.add_setting({"ppo.lr": 0.5}, 0.5).close_sweep(report=True).replicate()
    version = connect().get_model_version_by_alias(name, "best")
    assert version.description == "Flown on Tuesday."
    assert (version.tags["skysweep.score"], version.tags["skysweep.mean"]) == ("0.75", "0.625")


@pytest.mark.parametrize("has_driver_died", [False, True])
def test_unfinished_sweep_has_its_leaderboard_in_mlflow(has_driver_died):
    sweep = RecordedSweep(LR).add_setting({"ppo.lr": 0.25}, 0.25)
    sweep.train(sweep.start({"ppo.lr": 0.5}), 10)
    sweep.journal.flush() if has_driver_died else sweep.close_sweep("stopped", report=True)
    sync_sweep(sweep.name)
    parent = sweep.get_runs()["parent"]
    assert (parent.info.status, parent.data.metrics["best/mean"]) == ("KILLED", 0.25)
    assert "ppo.lr=0.25" in parent.data.tags[NOTE] and "unfinished" in parent.data.tags[NOTE]
    assert not connect().search_model_versions(f"name = '{sweep.name}'")


def test_parent_omits_searched_keys_and_groups_are_unique_to_a_sweep():
    sweeps = [record_two_settings(), record_two_settings()]
    for sweep in sweeps:
        sweep.replicate()
    first, second = (sweep.get_runs() for sweep in sweeps)
    params = first["parent"].data.params
    assert "ppo.lr" not in params and params["sweep.space.ppo.lr"] == "[0.25, 0.5]" and "ppo.gamma" in params
    config_path = get_artifact_path(first["parent"]) / "config.yaml"
    assert "lr" not in yaml.safe_load(config_path.read_text())["ppo"]
    assert load_config(config_path).corner_configs == sweeps[0].experiment.corner_configs
    assert len({runs[key].data.tags["skysweep.group"] for runs in (first, second) for key in "01"}) == 4


def test_clean_rejects_a_store_that_the_sweep_was_not_tracked_in(home, tmp_path, monkeypatch):
    sweep = record_two_settings()
    sweep.replicate()
    files = sweep.storage.list()
    monkeypatch.setenv("SKYSWEEP_STORAGE", str(home / "sweeps"))
    monkeypatch.setenv("SKYSWEEP_HOME", str(tmp_path))
    with pytest.raises(SkysweepError, match="is not the store that it was tracked in, sqlite:///"):
        Cleaner().delete_sweep(sweep.name)
    record_store(sweep.storage, "a run in a container with the same default URI")
    for _ in ("with that record", "without a record"):
        with pytest.raises(SkysweepError, match="has no run of it"):
            Cleaner().delete_sweep(sweep.name)
        sweep.storage.delete("tracking.json")
    assert not list(tmp_path.iterdir()) and {*files} - {*sweep.storage.list()} == {"tracking.json"}

    shutil.copy(home / "mlflow.db", tmp_path)  # the same store under another URI
    sweep.storage.write_json("tracking.json", {"uri": "http://in-cluster", "run_id": sweep.get_runs()["0"].info.run_id})
    assert f"at sqlite:///{tmp_path}" in run_command("clean", sweep.name, "--dry-run")[1]
    sweep.storage.write_json("tracking.json", {"uri": "http://elsewhere", "run_id": None})
    assert run_command("clean", sweep.name, "--use-this-store")[0] == 0 and not sweep.storage.list()


def test_clean_frees_a_full_disk(home, tmp_path, run_in_namespace, monkeypatch):
    monkeypatch.setenv("SKYSWEEP_STORAGE", str(tmp_path / "original"))
    finished, killed = record_two_settings(), RecordedSweep().add_setting({}, 0.5)
    killed.train(killed.resume(killed.trials[0], 50), 40)
    for sweep in (finished, killed):
        sweep.replicate()
    script = f"""
        mkdir full; mount -t tmpfs -o size=32m none full; cp -r original/* full
        export SKYSWEEP_STORAGE=$PWD/full
        cat /dev/zero >full/ballast || true
        skysweep clean {finished.name} --dry-run
        skysweep clean {killed.name} --unfinished
        cat /dev/zero >>full/ballast || true
        skysweep clean {finished.name}
        ls full"""
    assert run_in_namespace(script, tmp_path).stdout.endswith("mlflow.db\nballast\n")
    assert killed.get_runs()["0"].info.status == "KILLED"


def test_unreachable_database_fails_at_once_without_printing_its_password(monkeypatch, free_ports):
    uri = f"postgresql+psycopg://127.0.0.1:{free_ports(1)[0]}/mlflow"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{uri}?user=bob&password=hunter2")
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("the connection was retried"))
    with pytest.raises(SkysweepError, match="refused") as error:
        list_runs(None, 1)
    assert str(error.value).startswith(f"MLflow at {uri}: ") and "hunter2" not in str(error.value)


def test_registry_uri_is_left_to_mlflow():
    with mock.patch("mlflow.MlflowClient") as client:  # so that no service is called
        connect("databricks")
    client.assert_called_once_with("databricks")
