"""Searchers, and the ranking and report of their settings."""

import math
import statistics

import pytest

from skysweep.cluster.config import load_config
from skysweep.cluster.reporting.charts import compute_seed_band
from skysweep.cluster.sweep.recording.importance import compute_importance
from skysweep.cluster.sweep.recording.report import publish_report
from skysweep.cluster.sweep.resources import Node, compute_concurrency
from skysweep.cluster.sweep.search.ranking import interval, rank_settings
from skysweep.cluster.sweep.search.space import Space
from skysweep.cluster.sweep.search.suggestions import TrialSuggester

from .inline_driver import RATE, create_driver, run_driver


@pytest.mark.slow
def test_optuna_converges_across_a_restart(current_job):
    space = {"rate": {"low": 0, "high": 1}, "width": {"low": 1, "high": 9}, "luck": [0, 1]}
    current_job.write(stop={"steps": 1}, sweep={"search": "optuna", "space": space, "budget": {"trials": 20}})
    run_driver(current_job)
    run_driver(current_job, "sweep.budget.trials=30")
    rates = [trial.values["rate"] for trial in current_job.trials]
    assert sum(rates[20:]) / 10 > 0.7
    assert {type(trial.values["width"]) for trial in current_job.trials} == {int}
    shares = compute_importance(Space(load_config("job.json")), rank_settings(current_job.trials, 1))
    assert shares["rate"] > 0.8


def search_quadratic(job, search, seed=0, earlier=None, trials=60):
    """Search a quadratic at a large cluster's default concurrency. Return the last third's mean score first."""
    space = {"rate": {"low": -1, "high": 1}, "luck": {"low": -1, "high": 1}, "stop": [{"steps": 1}, {"steps": 2}]}
    job.write(seed=seed, sweep={"search": search, "space": space, "budget": {"trials": trials}})
    experiment, state, running = load_config("job.json"), dict(earlier or {}), []
    suggester, concurrency = (
        TrialSuggester(Space(experiment), state),
        compute_concurrency(experiment, [Node({"CPU": 1000})]),
    )
    while (trial := suggester.suggest_trial()) or running:
        if trial:
            state[trial.number] = trial
            running.append(trial)
        if len(running) == concurrency or not trial:
            oldest = running.pop(0)
            oldest.state, oldest.score = "finished", -((oldest.values["rate"] - 0.5) ** 2) - oldest.values["luck"] ** 2
    return statistics.fmean(state[number].score for number in range(trials * 2 // 3, trials)), state, suggester


def test_optuna_beats_random_search_on_a_large_cluster(current_job):
    adaptive_scores, random_scores = (
        [search_quadratic(current_job, search, seed)[0] for seed in range(2)] for search in ("optuna", "random")
    )
    assert statistics.fmean(adaptive_scores) > statistics.fmean(random_scores) / 2


@pytest.mark.parametrize(
    ("search", "takes_results"),
    [
        ({"name": "ray.tune.search.optuna:OptunaSearch", "args": {"seed": 1}}, True),
        ({"name": "ray.tune.search.hyperopt:HyperOptSearch", "args": {"random_state_seed": 1}}, False),
    ],
)
def test_tune_searcher_learns_and_repeats_no_setting_after_a_restart(current_job, search, takes_results):
    earlier = search_quadratic(current_job, search, trials=30)[1]
    score, state, suggester = search_quadratic(current_job, search, earlier=earlier)
    assert suggester.has_restored_results == takes_results
    assert len({trial.values["rate"] for trial in state.values()}) == 60
    assert score > search_quadratic(current_job, "random")[0] * 0.7


def test_settings_are_ranked_by_their_mean_over_seeds(current_job):
    variants = {"lucky": {"rate": 0, "luck": 8}, "steady": {"rate": 1}}
    current_job.write(sweep={"variants": variants, "seeds": 3})
    run_driver(current_job)
    steady, high_variance = rank_settings(current_job.trials, 3)
    assert (steady.label, steady.scores, high_variance.scores) == ("steady", [10, 10, 10], [16, 8, 0])
    assert interval(high_variance.scores) == pytest.approx([8 - 4.3027 * 8 / 3**0.5, 8 + 4.3027 * 8 / 3**0.5], rel=1e-3)
    assert [trial.confirmed_score for trial in current_job.trials] == [None] * 3 + [9.5] * 3
    survivors = [trial for trial in current_job.trials if trial.number not in (0, 1)]
    assert [entry.label for entry in rank_settings(survivors, 3)] == ["steady", "lucky"]


def test_seed_band_aligns_seeds_that_end_a_few_steps_apart():
    steps, values = compute_seed_band([[(50, 0), (100, 1)], [(50, 2), (101, 3)], [(50, 4)]])
    assert (steps[-1], values[:2, -1].tolist(), math.isnan(values[2, -1])) == (101, [1, 3], True)


def test_variant_names_are_escaped_in_the_report(current_job):
    current_job.write(sweep={"variants": {"<b>$\\x$|": {}, "_plain": {"rate": 0}}})
    journal = run_driver(current_job)
    publish_report(current_job.name, load_config("job.json"), current_job.storage, journal)
    (page,) = [current_job.storage.read(name) for name in current_job.storage.list() if name.endswith("report.html")]
    assert b"&lt;b&gt;$\\x$|" in page
    assert b"<b>$" not in page


def test_seeded_searcher_does_not_repeat_a_setting_that_was_open_at_the_restart(current_job):
    search = {"name": "ray.tune.search.hyperopt:HyperOptSearch", "args": {"random_state_seed": 1}}
    current_job.write(stop={"steps": 1}, sweep={"search": search, "space": RATE, "budget": {"trials": 5}})
    driver = create_driver(current_job)
    assert all(driver.pop_request([Node({"CPU": 2})]) for _ in range(2))
    driver.journal.flush()
    driver = create_driver(current_job)
    assert len({driver.pop_request([Node({"CPU": 8})]).trial.values["rate"] for _ in range(5)}) == 5
