"""Tune's own schedulers, stoppers and loggers in a sweep, and the sweep's trials in a user's own Tuner."""

import json
import runpy
import shutil
import threading
from pathlib import Path

import pytest
import ray
from ray import tune
from ray.util.placement_group import placement_group, remove_placement_group
from tensorboardX.proto.event_pb2 import Event

from skysweep.cluster.config import load_config
from skysweep.cluster.ray.session import ray_session
from skysweep.cluster.sweep import control, run, run_sweep
from skysweep.cluster.sweep.execution.driver import Driver
from skysweep.cluster.sweep.store.sweep_manifest import SweepManifest
from skysweep.cluster.sweep.store.sweep_state import Journal
from skysweep.cluster.sweep.tune import watchdog
from skysweep.cluster.sweep.tune.scheduler_adapter import SchedulerAdapter
from skysweep.cluster.tracking.sync_status import SyncStatus
from skysweep.core.errors import SkysweepError

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[3] / "docs/examples/own_tuner.py"
SCHEDULERS = "ray.tune.schedulers"


@pytest.fixture(scope="module", autouse=True)
def shared_ray_session(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    shutil.copy(Path(__file__).with_name("toy.py"), directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        with ray_session(2):
            yield


class FakeSyncProcess:
    """Other tests cover the replication to MLflow, which would take most of the time here."""

    def __init__(self, *_):
        self.status = SyncStatus()

    def finish(self, *_):
        return self.status

    def close(self):
        pass


@pytest.fixture
def run_job(current_job, monkeypatch):
    monkeypatch.setattr(run, "SyncProcess", FakeSyncProcess)
    monkeypatch.setattr("skysweep.cluster.sweep.recording.report.publish_report", lambda *_: None)

    def run_overrides(*overrides):
        assert run_sweep("job.json", current_job.name, overrides).state == "finished"
        return current_job.trials

    return run_overrides


def read_scalars(directory, tag):
    """A TensorBoard file consists of records: a length, its checksum, an event and its checksum."""
    (path,) = directory.glob("events.out.*")
    data, points = path.read_bytes(), []
    while data:
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        points += [(event.step, value.simple_value) for value in event.summary.value if value.tag == f"ray/tune/{tag}"]
    return points


def test_tune_asha_resumes_and_tensorboard_receives_the_curves(current_job, run_job):
    asha = {"name": f"{SCHEDULERS}:ASHAScheduler", "args": {"grace_period": 4, "reduction_factor": 2}}
    current_job.write(
        sweep={"space": {"rate": [3, 1, 4]}, "budget": {"trials": 1}, "concurrency": 1, "scheduler": asha}
    )
    run_job()
    trials = run_job("sweep.budget.trials=3", "sweep.callbacks=['ray.tune.logger:TBXLoggerCallback']")
    assert [(trial.state, trial.score) for trial in trials] == [("finished", 30), ("pruned", 4), ("finished", 40)]
    (directory,) = [
        path for path in Path(current_job.storage.uri).glob("tune/*/0002-*") if read_scalars(path, "train/skill")
    ]
    assert read_scalars(directory, "train/skill") == [(step, 4 * step) for step in range(1, 11)]
    assert read_scalars(directory, "eval/skill") == [(10, 40)]


def test_hyperband_pauses_trials_and_stopped_ones_are_scored(current_job, run_job):
    hyperband = {"name": f"{SCHEDULERS}:HyperBandScheduler", "args": {"max_t": 9, "stop_last_trials": False}}
    current_job.write(
        stop={"steps": 9}, sweep={"space": {"rate": [*range(1, 9)]}, "scheduler": hyperband, "concurrency": 1}
    )
    trials = run_job()
    assert [trial.steps for trial in trials] == [9, 9, 9, 3, 3, 3, 9, 9]  # its second bracket keeps two of five
    assert all(trial.score == trial.steps * trial.values["rate"] and not trial.restores for trial in trials)
    experiment, journal = load_config("job.json"), Journal(current_job.storage, lambda: None)
    driver, notices = Driver(current_job.name, experiment, SweepManifest.read(current_job.storage), journal), []
    SchedulerAdapter(driver, notices.append).replay_history()
    assert notices[0].startswith("HyperBandScheduler cannot be given earlier results")


def test_tune_pbt_copies_are_recorded_and_keep_the_step_count(current_job, run_job):
    rates = {"name": "ray.tune:uniform", "args": {"lower": 100, "upper": 200}}
    args = {"time_attr": "timesteps_total", "perturbation_interval": 5, "hyperparam_mutations": {"rate": rates}}
    pbt = {"name": f"{SCHEDULERS}:PopulationBasedTraining", "args": args | {"synch": True}}
    current_job.write(stop={"steps": 8}, sweep={"space": {"rate": [1, 100]}, "scheduler": pbt, "concurrency": 1})
    weak, strong = run_job()
    ((step, donor),) = [(copy["step"], copy["copied_from"]) for copy in weak.copies]
    assert (step, donor, weak.steps, strong.score) == (5, 1, 8, 800)
    assert weak.score == pytest.approx(500 + 3 * weak.values["rate"])


def test_stoppers_end_a_trial_or_the_sweep_and_trials_are_scored(current_job, run_job):
    flat = {"name": "ray.tune.stopper:TrialPlateauStopper", "args": {"metric": "train/skill"}}
    args = {"metric": "eval/skill", "top": 2, "mode": "max", "std": 1.0}
    settled = {"name": "ray.tune.stopper:ExperimentPlateauStopper", "args": args}
    current_job.write(sweep={"space": {"rate": [0, 1, 1.1, 5]}, "stoppers": [flat, settled], "concurrency": 1})
    ends = [(trial.state, trial.steps, round(trial.score)) for trial in run_job()]
    assert ends == [("pruned", 4, 0), ("finished", 10, 10), ("finished", 10, 11)]


def test_trial_reports_the_resources_that_it_waits_for(current_job, run_job, monkeypatch, wait_for, capsys):
    monkeypatch.setattr(watchdog, "_PLACEMENT_NOTICE_S", 1)
    current_job.write(cpus=2)
    reservation, statuses = placement_group([{"CPU": 1}]), []
    ray.get(reservation.ready())

    def release_resources():
        try:
            wait_for(lambda: current_job.trials and current_job.trials[0].waits_for)
            statuses.append(control.format_status(control.get_status(current_job.name)))
        finally:
            remove_placement_group(reservation)

    threading.Thread(target=release_resources).start()
    assert [(trial.score, trial.waits_for) for trial in run_job()] == [(10, None)]
    for text in (statuses[0], capsys.readouterr().err):
        assert "waiting for 2 CPU, of which the cluster has 1 CPU free" in text


def test_leaked_memory_gives_the_next_trial_a_new_process(current_job, run_job):
    current_job.write(
        pids=str(current_job.pids), sweep={"space": {"leak_mb": [400, 0, 1]}, "concurrency": 1, "retries": 0}
    )
    assert [(trial.state, trial.restores) for trial in run_job()] == [("finished", 0)] * 3
    assert len(list(current_job.pids.iterdir())) == 2


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        (f"sweep.scheduler={SCHEDULERS}:Missing", "cannot be imported"),
        (f"sweep.scheduler={{name: '{SCHEDULERS}:ASHAScheduler', args: {{grace: 1}}}}", "argument 'grace'"),
        (f"sweep.callbacks=['{SCHEDULERS}:FIFOScheduler']", "expected a subclass of Ray Tune's Callback"),
        (f"sweep.scheduler={SCHEDULERS}:HyperBandForBOHB", "HyperBandForBOHB needs .* use search: optuna"),
        (
            "sweep={search: 'ray.tune.search.bohb:TuneBOHB', space: {rate: [1, 2]}, budget: {trials: 2}}",
            "TuneBOHB needs",
        ),
        ("sweep.scheduler=hyperband", "use none, asha, pbt, module:Class"),
    ],
)
def test_invalid_plugin_is_rejected_before_anything_is_stored(current_job, run_job, override, cause):
    current_job.write()
    with pytest.raises(SkysweepError, match=cause):
        run_job(override)
    assert not current_job.storage.list()


def test_example_runs_the_trainable_in_a_user_tuner(current_job):
    current_job.write()
    best = runpy.run_path(EXAMPLE)["search"](
        "job.json", ["stop.steps=4"], {"rate": tune.grid_search([2])}, "eval/skill"
    )
    assert (best.metrics["timesteps_total"], best.metrics["eval/skill"]) == (4, 8)
    assert json.loads(Path(best.checkpoint.path, "output/model/skill.json").read_text()) == 8


@pytest.mark.parametrize(
    ("name", "args"),
    [
        (f"{SCHEDULERS}:PopulationBasedTraining", {"hyperparam_mutations": {"stop": {"steps": [9]}, "luck": [7]}}),
        (f"{SCHEDULERS}.pb2:PB2", {"hyperparam_bounds": {"stop": {"steps": [9, 10]}}}),
    ],
)
def test_nested_mutation_keys_are_recorded_as_dotted_keys(current_job, run_job, name, args):
    args = args | {"time_attr": "timesteps_total", "perturbation_interval": 5, "synch": True}
    args |= {"resample_probability": 1.0} if "hyperparam_mutations" in args else {}
    space = {"rate": [1, 100], "stop.steps": [8]}
    current_job.write(sweep={"space": space, "scheduler": {"name": name, "args": args}, "concurrency": 1})
    weak, _ = run_job()
    assert ("stop" in weak.values, weak.values["stop.steps"], len(weak.copies)) == (False, weak.steps, 1)


@pytest.mark.parametrize(
    "override",
    [
        f"sweep.scheduler={{name: '{SCHEDULERS}:ASHAScheduler', args: {{metric: train/skil, mode: max}}}}",
        "sweep.stoppers=[{name: 'ray.tune.stopper:TrialPlateauStopper', args: {metric: train/skil}}]",
        "sweep={metric: train/skil, mode: max}",
    ],
)
def test_metric_that_is_never_reported_ends_the_sweep(current_job, run_job, override):
    current_job.write(sweep={"space": {"rate": [1, 2, 3, 4]}, "concurrency": 1})
    with pytest.raises(SkysweepError, match="no trial has reported train/skil; reported metrics include train/skill"):
        run_job(override)
    assert len(current_job.trials) < 4


def test_mission_figure_may_be_missing_from_a_trial_but_not_from_all(current_job, run_job, capsys):
    current_job.write(sweep={"space": {"rate": [1, 2]}, "metric": "eval/mission/touchdown", "mode": "min"})
    result = run_sweep("job.json", current_job.name)
    assert (result.state, [trial.state for trial in current_job.trials]) == ("failed", ["finished"] * 2)
    assert "no trial has reported eval/mission/touchdown" in capsys.readouterr().err


def test_last_result_has_the_metrics_when_a_trial_completes(current_job, run_job):
    source = """
from ray import tune
class Reader(tune.Callback):
    def on_trial_complete(self, trial, **info):
        if not os.path.exists("seen"):
            print(*map(trial.last_result.get, ["train/skill", "eval/skill", "timesteps_total"]), file=open("seen", "w"))
"""
    (current_job.directory / "reader.py").write_text(f"import os{source}")
    current_job.write(rate=2, sweep={"callbacks": ["reader:Reader"]})
    run_job()
    assert (current_job.directory / "seen").read_text() == "20.0 20.0 10\n"
