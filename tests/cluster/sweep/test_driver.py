"""Crashes, restores and users' code in the driver and its workers."""

import contextlib
import gc
import itertools
import json
import random
import re
import shutil
import uuid
import weakref
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skysweep.cluster.config import load_config
from skysweep.cluster.storage import StorageError
from skysweep.cluster.sweep.execution.module_isolation import ModuleIsolation
from skysweep.cluster.sweep.execution.worker import Worker
from skysweep.cluster.sweep.failures import Failure, InfrastructureError, OutOfMemoryError
from skysweep.cluster.sweep.resources import Node
from skysweep.cluster.sweep.store.sweep_state import SweepState
from skysweep.cluster.tracking.event_log import read_entries
from skysweep.core.errors import SkysweepError
from skysweep.core.user_code.snapshot import restore_local_code

from .inline_driver import RATE, create_driver, read_curve, read_tags, run_attempt, run_driver


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6), st.sampled_from(["none", "asha", "pbt"]), st.sampled_from([0, 3600]))
@pytest.mark.slow
def test_random_crashes_leave_one_value_for_each_metric_and_step(current_job, seed, scheduler, checkpoint_s):
    current_job.name, rng = uuid.uuid4().hex, random.Random(seed)
    sweep = {"search": "random", "space": RATE, "scheduler": scheduler, "pbt": {"every_steps": 2}, "retries": 1000}
    current_job.write(
        seed=seed, stop={"steps": 6}, sweep=sweep | {"budget": {"trials": 3}, "checkpoint_s": checkpoint_s}
    )
    while not run_driver(
        current_job, inject_fault=lambda: rng.choices([None, "flush", "crash", "die"], [12, 4, 1, 1])[0]
    ):
        pass
    entries = list(read_entries(current_job.storage))
    assert max(Counter((e.run, e.step, name) for e in entries for name in e.metrics).values()) == 1
    assert Counter(entry.run for entry in entries if entry.params) == {"0": 1, "1": 1, "2": 1}
    for trial in current_job.trials:
        assert trial.state in ("finished", "pruned")
        assert [step for step, _ in read_curve(current_job, trial)] == list(range(1, trial.steps + 1))
        assert current_job.storage.read(trial.checkpoints[-1].path)
        assert sum(name.startswith("skysweep.restore.") for name in read_tags(current_job, trial)) == trial.restores


def test_corrupt_checkpoint_falls_back_to_the_previous_one(current_job):
    current_job.write(sweep={"checkpoint_s": 0})
    events = iter(["flush"] * 5 + ["die"])
    run_driver(current_job, inject_fault=lambda: next(events))
    (trial,) = current_job.trials
    assert [checkpoint.steps for checkpoint in trial.checkpoints] == [4, 5]
    assert (
        len([name for name in current_job.storage.list() if name.endswith(".zip")]) == 3
    )  # with step 6's, never recorded
    current_job.storage.write(trial.checkpoints[-1].path, current_job.storage.read(trial.checkpoints[-1].path)[:-30])
    reports = itertools.count()
    run_driver(current_job, inject_fault=lambda: next(reports))
    assert next(reports) == 1 + 6 + 2  # the restore, steps 5 to 10, the finish and the confirmation
    assert re.fullmatch(
        r"from step 4, having reached 5: .*zip was damaged", read_tags(current_job, trial)["skysweep.restore.1"]
    )
    assert read_curve(current_job, trial) == [(step, step) for step in range(1, 11)]


def test_trial_fails_without_a_restore_when_all_checkpoints_are_corrupt(current_job):
    current_job.write(sweep={"checkpoint_s": 0})
    events = iter(["flush"] * 5 + ["die"])
    run_driver(current_job, inject_fault=lambda: next(events))
    intact = {saved.path: current_job.storage.read(saved.path) for saved in current_job.trials[0].checkpoints}
    for path, content in intact.items():
        current_job.storage.write(path, content[:50])
    run_driver(current_job)
    (trial,) = current_job.trials
    assert (trial.state, trial.steps, "is damaged or lost" in trial.error) == ("failed", 5, True)
    assert "skysweep.restore.1" not in read_tags(current_job, trial)
    for path, content in intact.items():
        current_job.storage.write(path, content)
    run_driver(current_job)
    assert (current_job.trials[0].score, read_tags(current_job, trial)["skysweep.restore.1"][:11]) == (
        10,
        "from step 5",
    )


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "segm', b'{"format": 1, "trials": 3}'])
def test_corrupt_snapshot_is_rebuilt_from_the_event_log(current_job, damage):
    current_job.write(sweep={"space": {"rate": [1, 2]}})
    state = run_driver(current_job).ledger
    current_job.storage.write("state.json", damage)
    assert SweepState.read(current_job.storage) == state


def test_model_is_stored_when_the_evaluation_fails(current_job):
    current_job.write(evaluation_fails=True, sweep={"retries": 1})
    run_driver(current_job)
    (trial,) = current_job.trials
    assert (trial.state, trial.score, read_tags(current_job, trial)["skysweep.model_steps"]) == ("failed", None, "10")
    assert (current_job.storage / trial.output).list() == ["model/code/toy.py", "model/skill.json"]


def test_worker_does_not_recreate_a_deleted_sweep(current_job):
    current_job.write(sweep={"checkpoint_s": 0})
    driver, worker = create_driver(current_job), Worker(current_job.storage)
    worker.start_attempt(driver.start_attempt(driver.pop_request([Node({"CPU": 1})])).to_bytes())
    shutil.rmtree(current_job.storage.uri)
    with contextlib.closing(worker), pytest.raises(StorageError, match="was moved or deleted"):
        worker.run_step()
    assert not current_job.storage.list()


def test_memory_kill_delays_the_restart_and_uses_a_retry_only_if_the_trial_caused_it(current_job):
    current_job.write(sweep={"space": {"rate": [1, 2]}, "retries": 0})
    driver, nodes = create_driver(current_job), [Node({"CPU": 2})]
    free_retry, counted_retry = driver.pop_request(nodes), driver.pop_request(nodes)
    assert "restarts in 30 s" in driver.on_failure(
        free_retry, Failure.from_exception(InfrastructureError("low memory", 30))
    )
    assert "failed: OutOfMemoryError" in driver.on_failure(
        counted_retry, Failure.from_exception(OutOfMemoryError("killed"))
    )
    assert (driver.pop_request(nodes), driver.has_work(), free_retry.trial.failures) == (None, True, 0)


def test_edited_code_is_rejected_but_a_new_comment_is_accepted(current_job):
    current_job.write()
    run_driver(current_job)
    toy = current_job.directory / "toy.py"
    toy.write_text(f"# A remark.\n{toy.read_text()}")
    run_driver(current_job, "stop.steps=11")
    toy.write_text(toy.read_text().replace("+= config.rate", "-= config.rate"))
    with pytest.raises(SkysweepError, match=r"toy\.py: was edited after the run began"):
        run_driver(current_job, "stop.steps=12")


@pytest.mark.slow
def test_reused_worker_frees_the_previous_trainer(current_job):
    current_job.write(sweep={"space": {"rate": [1, 2]}})
    driver, worker = create_driver(current_job), Worker(current_job.storage)
    first, second = (driver.start_attempt(driver.pop_request([Node({"CPU": 2})])).to_bytes() for _ in range(2))
    worker.start_attempt(first)
    worker.run_step()
    trainer = worker._runner.trainer
    trainer.cycle, reference = trainer, weakref.ref(trainer)
    del trainer
    gc.collect()  # moves it to the oldest generation, as a long trial does
    worker.start_attempt(second)
    worker.run_step()
    assert reference() is None
    worker.close()


def test_inputs_are_compared_by_content(current_job):
    for name, text in {"first": "same", "moved": "same", "other": "changed"}.items():
        (current_job.directory / name).write_text(text)
    current_job.write(data="first", sweep={})
    run_driver(current_job)
    run_driver(current_job, "data=moved", "stop.steps=11")
    assert current_job.trials[0].steps == 11
    with pytest.raises(SkysweepError, match="data: "):
        run_driver(current_job, "data=other", "stop.steps=11")


def test_trial_that_cannot_fit_fails_alone(current_job):
    current_job.write(sweep={"space": {"cpus": [2, 1]}})
    run_driver(current_job)
    assert [trial.state for trial in current_job.trials] == ["failed", "finished"]


def test_restore_is_not_counted_before_its_tag_is_logged(current_job):
    current_job.write(sweep={"checkpoint_s": 0})
    events = iter(["flush", "die"])
    run_driver(current_job, inject_fault=lambda: next(events))
    driver = create_driver(current_job)
    driver.start_attempt(driver.pop_request([Node({"CPU": 1})]))
    driver.journal.flush()  # and then the driver dies
    run_driver(current_job)
    (trial,) = current_job.trials
    assert (trial.restores, "skysweep.restore.1" in read_tags(current_job, trial)) == (1, True)


@pytest.mark.parametrize("is_edited", [False, True])
def test_trials_in_one_worker_share_no_module_state_and_ignore_later_edits(current_job, is_edited):
    current_job.write(sweep={"seeds": 2})
    driver = create_driver(current_job)
    requests = [driver.pop_request([Node({"CPU": 2})]) for _ in range(2)]
    with contextlib.closing(Worker(current_job.storage)) as worker:
        for request, attempt in [(request, driver.start_attempt(request).to_bytes()) for request in requests]:
            worker.start_attempt(attempt)
            run_attempt(driver, request, worker, lambda: None)
            if is_edited:
                (current_job.directory / "toy.py").write_text("raise RuntimeError")
    restore_local_code()
    summaries = [json.loads(current_job.storage.read(f"{request.trial.output}/summary.json")) for request in requests]
    assert [summary["trainer_count"] for summary in summaries] == [1, 1]


@pytest.mark.parametrize(("user_files", "expected"), [(["toy.py"], False), ([], True), (["toy.py", "fast.so"], True)])
def test_installed_or_compiled_user_module_needs_a_new_process(current_job, user_files, expected):
    current_job.write()
    isolation = ModuleIsolation(user_files)
    isolation.register_config(load_config("job.json").trial)
    assert isolation.needs_new_process == expected
