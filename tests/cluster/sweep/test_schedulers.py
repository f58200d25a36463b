"""ASHA, PBT, step budgets and the metric that they decide on."""

import contextlib
import json
import random
import statistics
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skysweep.cluster.sweep.execution.worker import Worker
from skysweep.cluster.sweep.resources import Node
from skysweep.core.errors import SkysweepError

from .inline_driver import RATE, create_driver, read_curve, run_attempt, run_driver


def test_asha_prunes_weak_trials_and_scores_them(current_job):
    current_job.write(stop={"steps": 20}, sweep={"space": {"rate": [3, 1, 4, 2]}, "scheduler": "asha"})
    run_driver(current_job)
    ends = [(trial.state, trial.steps, trial.score) for trial in current_job.trials]
    assert ends == [("finished", 20, 60), ("pruned", 4, 4), ("finished", 20, 80), ("pruned", 4, 8)]


def test_larger_budget_does_not_move_asha_rungs(current_job):
    sweep = {"search": "random", "space": RATE, "scheduler": "asha", "budget": {"trials": 2}}
    current_job.write(stop={"steps": 20}, sweep=sweep)
    run_driver(current_job)
    run_driver(current_job, "stop.steps=40", "sweep.budget.trials=4")
    for trial in current_job.trials:
        steps = [score / trial.values["rate"] for score in trial.rungs]
        assert steps and steps == pytest.approx([4, 8, 16, 32][: len(steps)])


def test_pruned_trial_retrains_to_its_rung_after_a_crash(current_job):
    current_job.write(sweep={"space": {"rate": [3, 1]}, "scheduler": "asha"})
    events = iter([None] * 12 + ["crash"])  # ten steps and a finish, then the second trial's second step
    run_driver(current_job, inject_fault=lambda: next(events, None))
    weak = current_job.trials[1]
    assert (weak.state, weak.restores, weak.steps, weak.score) == ("pruned", 1, 2, 2)


def test_pbt_copies_weights_and_applies_new_values_from_the_next_step(current_job):
    sweep = {"space": {"rate": [1, 2, 4, 8]}, "scheduler": "pbt", "pbt": {"every_steps": 5, "mutate": ["rate"]}}
    current_job.write(stop={"steps": 20}, sweep=sweep)
    run_driver(current_job)
    worst = current_job.trials[0]
    copy = worst.copies[0]
    assert (copy["step"], copy["copied_from"]) == (5, 3)
    assert read_curve(current_job, worst)[4:6] == [(5, 5), (6, 40 + copy["values"]["rate"])]


@pytest.mark.parametrize("can_set_steps", [True, False])
def test_copy_does_not_change_the_step_count(current_job, can_set_steps):
    current_job.write(can_set_steps=can_set_steps, sweep={"space": {"rate": [1, 2]}, "checkpoint_s": 0})
    driver, nodes = create_driver(current_job), [Node({"CPU": 2})]
    requests = [driver.pop_request(nodes) for _ in range(2)]
    behind, ahead = (request.trial for request in requests)
    with contextlib.closing(Worker(current_job.storage)) as worker:
        for request, steps in zip(requests, (2, 8), strict=True):
            worker.start_attempt(driver.start_attempt(request).to_bytes())
            for _ in range(steps):
                driver.on_message(request.trial, worker.run_step())
        driver.copy_from_donor(behind, ahead, ahead.checkpoints[-1].path, ahead.values)
        worker.start_attempt(driver.start_attempt(requests[0]).to_bytes())
        run_attempt(driver, requests[0], worker, lambda: None)
    assert (behind.state, behind.steps, behind.score) == ("finished", 10, 16 + 8 * 2)
    if can_set_steps:
        assert json.loads(current_job.storage.read(f"{behind.output}/summary.json"))["steps"] == 10


def test_step_budget_cuts_the_sweep_and_a_larger_one_extends_it(current_job):
    current_job.write(sweep={"space": {"rate": [1, 2, 3]}, "budget": {"steps": 14}})
    run_driver(current_job)
    assert [(trial.state, trial.score) for trial in current_job.trials] == [("finished", 10), ("cut", 8)]
    with pytest.raises(SkysweepError, match=r"stop\.steps: 10 -> 9"):
        run_driver(current_job, "stop.steps=9")
    run_driver(current_job, "sweep.budget.steps=null")
    assert [(trial.state, trial.score) for trial in current_job.trials] == [
        ("finished", 10 * rate) for rate in (1, 2, 3)
    ]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_pbt_never_copies_more_training_than_the_trial_has_counted(current_job, seed):
    current_job.name, rng = uuid.uuid4().hex, random.Random(seed)
    sweep = {"space": {"rate": [1, 2, 4, 8]}, "scheduler": "pbt", "pbt": {"every_steps": 2, "mutate": ["rate"]}}
    current_job.write(seed=seed, stop={"steps": 10}, sweep=sweep)
    driver, running = create_driver(current_job), []
    while driver.has_work() or running:
        while request := driver.pop_request([Node({"CPU": 4})]):
            running.append((request, driver.start_attempt(request)))
        request, attempt = running.pop(rng.randrange(len(running)))
        with contextlib.closing(Worker(current_job.storage)) as worker:
            worker.start_attempt(attempt.to_bytes())
            run_attempt(driver, request, worker, lambda: None)
        driver.journal.flush()
    for trial in current_job.trials:
        assert all(skill <= 8 * step for step, skill in read_curve(current_job, trial))
        assert (trial.state, trial.snapshots) == ("finished", {})


@pytest.mark.parametrize("metric", ["eval/mission/lap_s", "train/mission/lap_s"])
@pytest.mark.parametrize(
    ("mode", "states", "best_score"),
    [("min", ["finished", "pruned", "finished"], 60), ("max", ["finished", "finished", "pruned"], 92)],
)
def test_sweep_metric_schedules_and_ranks_in_either_direction(current_job, metric, mode, states, best_score):
    current_job.write(sweep={"space": {"rate": [3, 1, 4]}, "scheduler": "asha", "metric": metric, "mode": mode})
    run_driver(current_job)
    assert [trial.state for trial in current_job.trials] == states
    best = create_driver(current_job).build_leaderboard()[0]
    assert best.mean == best_score


def test_pbt_and_optuna_minimise_when_mode_is_min(current_job):
    sweep = {"space": {"rate": [1, 8]}, "scheduler": "pbt", "pbt": {"every_steps": 5, "mutate": ["rate"]}}
    current_job.write(sweep=sweep | {"metric": "eval/skill", "mode": "min"})
    run_driver(current_job)
    assert [len(trial.copies) for trial in current_job.trials] == [0, 1]
    current_job.name, space = uuid.uuid4().hex, {"rate": {"low": 0, "high": 1}}
    current_job.write(
        stop={"steps": 1}, sweep={"search": "optuna", "space": space, "budget": {"trials": 20}, "mode": "min"}
    )
    run_driver(current_job)
    assert statistics.median(trial.values["rate"] for trial in current_job.trials[10:]) < 0.25
