"""The leaderboard, the report and the runs' descriptions."""

import csv
import html
import io
import itertools
import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.cluster.sweep import control
from skysweep.cluster.sweep.recording.importance import compute_importance
from skysweep.cluster.sweep.recording.metric_resampling import MetricResampler
from skysweep.cluster.sweep.recording.summary import describe_leaderboard, describe_run
from skysweep.cluster.sweep.results import curves_frame, trials_frame
from skysweep.cluster.sweep.search.comparison import compare_settings
from skysweep.cluster.sweep.search.ranking import rank_settings
from skysweep.cluster.sweep.search.space import Space
from skysweep.cluster.sweep.store.sweep_state import Trial
from skysweep.cluster.tracking.event_log import NOTE, read_segments

RecordedSweep = runpy.run_path(str(Path(__file__).with_name("recorded.py")))["RecordedSweep"]


def rank_scores(*settings, metric="eval/success_rate", episodes=200, mode="max"):
    trials = [
        Trial(number=0, setting=index, seed_offset=seed, values={"x": index}, score=score, episodes=episodes)
        for index, scores in enumerate(settings)
        for seed, score in enumerate(scores)
    ]
    return [entry.summary() for entry in rank_settings(trials, len(settings[0]), metric, mode)]


def read_last_tag(sweep, run, name):
    entries = [entry for segment in read_segments(sweep.storage) for entry in segment.entries if entry.run == run]
    return next(entry.tags[name] for entry in reversed(entries) if name in entry.tags)


@given(st.lists(st.integers(0, 20), min_size=2, max_size=6))
def test_success_rate_interval_contains_mean_and_lies_in_unit_range(successes):
    (row,) = rank_scores([count / 20 for count in successes], episodes=20)
    low, high = row["interval"]
    assert 0 <= low <= row["mean"] <= high <= 1
    assert high - low > 0.02


def test_interval_of_equal_seeds_reflects_episode_count():
    assert rank_scores([0, 0], episodes=10)[0]["interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 20)])
    assert rank_scores([0.72, 0.94])[0]["interval"] == [0, 1]
    assert rank_scores([0.72, 0.94], metric="eval/return")[0]["interval"] == pytest.approx([-0.568, 2.228], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "ranks", "pattern"),
    [
        ([[0, 0], [0, 0]], [1, 1], "No winner: 2 settings tie at 0."),
        ([[0.1, 0.2], [0.15, 0.15], [0.1, 0]], [1, 1, 3], "No winner: 2 settings tie at 0.15."),
        ([[0.86, 0.7], [0, 0]], [1, 2], "The winner is x=0, with a mean of 0.78. It beats x=1 by 0.78 .* 0.284 to 1"),
        ([[0.9, 0.6], [0, 0]], [1, 2], "x=0 leads .* clearly beats x=1 by 0.75 .* About 3 seeds"),
        ([[0.9, 0.6, 0.3], [0.7, 0.41, 0.09]], [1, 2], "The winner is x=0"),  # visible only in the paired seeds
        ([[0.5, 0.7], [0.66, 0.6]], [1, 2], "No clear winner: x=1 has a mean of 0.63. It leads x=0 by 0.03"),
        ([[0.51, 0.51], [0.5, 0.5]], [1, 2], "No clear winner.* Even 100 seeds"),  # within the episodes' noise
        ([[0.55], [0.6]], [1, 2], "x=1 leads with 0.6, which may be chance. One seed"),
        ([[0.1], [0.6]], [1, 2], "x=1 leads with 0.6, and as trained here it clearly beats x=0 by 0.5 .* One seed"),
        ([[0.5]], [1], r"The only setting with a score, x=0, has 0.5 \(95% interval 0.429 to 0.571\)."),
    ],
)
def test_winner_is_named_only_if_its_lead_is_significant(settings, ranks, pattern):
    assert [row["rank"] for row in rank_scores(*settings)] == ranks
    assert re.match(pattern, describe_leaderboard(rank_scores(*settings)))


@given(st.lists(st.lists(st.integers(900, 1200), min_size=12, max_size=12), min_size=2, max_size=3))
def test_seeds_log_curves_at_common_steps_and_throughput_where_measured(seeds):
    resampler, logged = MetricResampler([]), []
    for number, updates in enumerate(seeds):
        trial, curve = Trial(number=number, setting=0, seed_offset=0, values={}, total_steps=10_000), []
        for trial.steps in itertools.accumulate(updates):
            by_step = resampler.resample(trial, trial.steps, {"train/return": trial.steps, "perf/learn_s": 1})
            curve += [(step, values["train/return"]) for step, values in by_step.items() if "train/return" in values]
            assert [step for step, values in by_step.items() if "perf/learn_s" in values] == [trial.steps]
        assert [value for _, value in curve[1:]] == pytest.approx([step for step, _ in curve[1:]])
        logged.append([step for step, _ in curve])
    assert logged == [[*range(seeds[0][0], 10_000, seeds[0][0]), 10_000]] * len(seeds)


def test_common_steps_survive_restart_and_extension():
    sweep = RecordedSweep("sweep.seeds=2", "sweep.space.ppo.lr=[0.5]")
    sweep.finish_trial(sweep.train(sweep.start({"ppo.lr": 0.5}, 300), 103, 210, 305), 0.5)
    sweep.close_sweep().restart()
    sweep.finish_trial(sweep.train(sweep.start({"ppo.lr": 0.5}, 300), 100, 201, 311), 0.75)
    sweep.train(sweep.resume(sweep.trials[0], 400), 402)
    sweep.train(sweep.resume(sweep.trials[1], 400), 415)
    sweep.close_sweep("stopped")
    steps = curves_frame(sweep.storage).groupby(["metric", "trial"]).step.agg(list)
    assert list(steps["train/success_rate"]) == [[103, 206, 300, 309, 400]] * 2
    assert list(steps["eval/success_rate"]) == [[300]] * 2
    table = trials_frame(sweep.storage)[["config/ppo.lr", "seed_offset", "steps", "score"]]
    assert table.to_numpy().tolist() == [[0.5, 0, 402, 0.5], [0.5, 1, 415, 0.75]]


def test_run_description_has_score_interval_and_outcomes():
    sweep = RecordedSweep()
    sweep.finish_trial(sweep.train(sweep.start(total_steps=2000), 1000, 2011), 0.725, selected_steps=1000)
    sweep.close_sweep()
    assert read_last_tag(sweep, "0", "skysweep.model_steps") == "1000"
    assert read_last_tag(sweep, "0", NOTE).split("  \n") == [
        "**Success rate: 72.5%** of 40 episodes (95% interval 50.0% to 87.5%).",
        "Outcomes of the individual UAVs: arrived 90.0%, lost_target 7.5%, timeout 2.5%.",
        "Trained for 2,011 steps; the model is that of step 1,000.",
        "Training curve: [train/success_rate](run:0/train%2Fsuccess_rate)",
    ]


@pytest.mark.parametrize("summary", [{}, {"evaluation": None}, {"evaluation": [1]}, {"evaluation": {"outcomes": 3}}])
def test_description_tolerates_any_summary(summary):
    trial = Trial(number=0, setting=0, seed_offset=0, values={}, state="pruned", steps=4, score=12.5)
    text = describe_run(trial, "eval/skill", summary)
    assert text == "**eval/skill: 12.5**.  \nTrained for 4 steps. The scheduler ended it early."


def test_grid_importance_is_exact():
    sweep = RecordedSweep("sweep.space.ppo.epochs=[1,2]", "sweep.space.ppo.gamma=[0.9,0.95]")
    for epochs, gamma, score in [(1, 0.9, 0.1), (1, 0.95, 0.1), (2, 0.9, 0.5), (2, 0.95, 0.9)]:
        sweep.add_setting({"ppo.epochs": epochs, "ppo.gamma": gamma}, score)
    shares = compute_importance(Space(sweep.experiment), rank_settings(sweep.trials.values(), 1))
    assert shares == pytest.approx({"ppo.epochs": 9 / 11, "ppo.gamma": 1 / 11, "interactions": 1 / 11})


@pytest.mark.slow
def test_report_lists_settings_by_rank_and_escapes_user_text():
    long = "a-variant-with-a-name-that-is-long-enough-to-fill-a-line-by-itself"
    scores = {long: 0.9, "=1+1": 0.8, "@SUM(1,1)": 0.7, "<b>界|*x*": 0.1}
    names = ", ".join(f'"{name}": {{}}' for name in scores)
    sweep = RecordedSweep(f"sweep={{seeds: 2, variants: {{{names}}}, space: {{ppo.gae_lambda: [0.9, 0.95, 1.0]}}}}")
    for (variant, score), (index, value) in itertools.product(scores.items(), enumerate([0.9, 0.95, 1.0])):
        seeds = [score - index / 100, score - index / 100 - 0.05]
        sweep.add_setting(
            {"variant": variant, "ppo.gae_lambda": value}, *seeds[: 1 if (score, value) == (0.1, 1) else 2]
        )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # as of a letter that the font lacks
        sweep.close_sweep(report=True)

    page, table = sweep.read_file("report.html"), list(csv.reader(io.StringIO(sweep.read_file("leaderboard.csv"))))
    legend = [html.unescape(name) for name in re.findall("</i>(.*?)</li>", page)]
    assert legend[:2] == [f"1. {long} ppo.gae_lambda=0.9", f"2. {long} ppo.gae_lambda=0.95"]
    assert (len(legend), legend[-1]) == (8, "10. <b>界|*x* ppo.gae_lambda=0.9")
    assert 'name="viewport"' in page and "<b>界" not in page
    assert [table[rank][1].split()[0] for rank in (4, 7, 10)] == ["'=1+1", "'@SUM(1,1)", "<b>界|*x*"]
    assert all(0 <= float(end) <= 1 for row in table[1:] for end in row[3:5])
    assert table[-1][7] == "seeds missing"

    lead, _, _, _, *lines = read_last_tag(sweep, "parent", NOTE).splitlines()
    assert lead.startswith(f"**No clear winner: {long} ppo.gae_lambda=0.9 has") and f"{sweep.name}-0000](run:0)" in lead
    assert "Ranked by eval/success_rate, highest first." in lead
    assert {line.count("|") for line in lines} == {6} and "<b>" not in lines[-1]
    assert control.get_status(sweep.name)["best"]["interval"][1] == 1


def make_trials(scores, **fields):
    return [
        Trial(number=seed, setting=0, seed_offset=seed, values={}, score=score, **fields)
        for seed, score in enumerate(scores)
    ]


@pytest.mark.parametrize("seed_count", [2, 5])
@pytest.mark.parametrize("seed_effect", [0, 3])
def test_equal_settings_are_declared_different_in_at_most_5_percent_of_sweeps(seed_count, seed_effect):
    rng, false_count = np.random.default_rng(0), 0
    for _ in range(1000):
        scores = rng.normal(size=(2, seed_count)) + seed_effect * rng.normal(size=seed_count)
        low, high = compare_settings(*map(make_trials, scores.tolist()))["interval"]
        false_count += not low <= 0 <= high
    assert 10 <= false_count <= 60  # 50, and the sampling error


def test_paired_episodes_reveal_a_lead_that_the_rates_alone_do_not():
    def compare_outcomes(*outcomes):
        trials = (make_trials([text.count("1") / 100], episodes=100, episode_successes=text) for text in outcomes)
        return compare_settings(*trials)["episode_interval"]

    assert compare_outcomes("1" * 60 + "0" * 40, "1" * 50 + "0" * 50) == pytest.approx([0.0372, 0.1588], abs=1e-4)
    assert compare_outcomes("1" * 60 + "0" * 40, "0" * 50 + "1" * 50)[0] < 0


@given(st.lists(st.lists(st.integers(-50, 50), min_size=3, max_size=3), min_size=2, max_size=4))
def test_minimising_a_metric_equals_maximising_its_negative(settings):
    lowest = rank_scores(*settings, metric="eval/cost", episodes=0, mode="min")
    highest = rank_scores(*(-np.array(settings)).tolist(), metric="eval/gain", episodes=0)
    assert lowest[0]["mean"] == pytest.approx(min(map(np.mean, settings)))
    for key in ("rank", "setting", "comparison"):
        assert [row[key] for row in lowest] == [row[key] for row in highest]


@pytest.mark.slow
def test_report_and_registry_follow_sweep_metric_and_list_failed_settings():
    sweep = RecordedSweep("sweep.space.ppo.lr=[0.1,0.2,0.3]", "sweep.metric=eval/episode_steps", "sweep.mode=min")
    sweep.add_setting({"ppo.lr": 0.1}, 90).add_setting({"ppo.lr": 0.2}, 40)
    sweep.fail_trial(sweep.start({"ppo.lr": 0.3}), "the loss is <NaN>")
    sweep.close_sweep(report=True)
    (registered,) = [entry for segment in read_segments(sweep.storage) for entry in segment.entries if entry.team]
    assert registered.team.startswith("trials/0001/") and read_last_tag(sweep, "parent", "skysweep.best_trial") == "1"
    for text in (sweep.read_file("report.html"), read_last_tag(sweep, "parent", NOTE)):
        for expected in ("ppo.lr=0.2 leads", "eval/episode_steps, lowest first", "1 trial failed", "the loss is <NaN>"):
            assert expected in html.unescape(text)
        assert "ppo.lr=0.3" in text and "<NaN>" not in text


def test_stopped_extension_keeps_its_earlier_score_in_the_description():
    sweep = RecordedSweep().add_setting({}, 0.5).close_sweep()
    sweep.train(sweep.resume(sweep.trials[0], 100), 40)
    sweep.close_sweep("stopped")
    state, score = read_last_tag(sweep, "0", NOTE).split("  \n")
    assert state.startswith("**Stopped** with a checkpoint at step 40 of 100.")
    assert score.startswith("At step 30: **Success rate: 50.0%**")


@pytest.mark.parametrize("overrides", [(), ("sweep.space.ppo.lr=[0.5]",)], ids=["single", "resampled"])
@pytest.mark.parametrize("interruption", ["trial", "driver", "failure"])
def test_curve_has_no_values_of_discarded_weights(overrides, interruption):
    sweep = RecordedSweep(*overrides)
    trial = sweep.train(sweep.start(total_steps=40), 10, **{"train/return": 1.0})
    sweep.train(trial, 20, 30, saves=False, **{"train/return": -1.0})
    if interruption == "failure":
        sweep.fail_trial(trial, "out of order")
    if interruption != "trial":
        sweep.journal.flush()
        sweep.restart()
    trial = sweep.train(sweep.resume(sweep.trials[0], 40), 20, 30, saves=False, **{"train/return": 2.0})
    sweep.train(trial, 40, **{"train/return": 3.0})
    sweep.close_sweep("stopped")
    curve = curves_frame(sweep.storage, ["train/return"])
    assert curve[["step", "value"]].to_numpy().tolist() == [[10, 1], [20, 2], [30, 2], [40, 3]]


def test_diverged_trial_keeps_the_curve_after_its_checkpoint():
    sweep = RecordedSweep()
    trial = sweep.train(sweep.start(), 10, 20, saves=False)
    trial.diverged = True
    sweep.fail_trial(trial, "the loss is NaN")
    assert list(curves_frame(sweep.close_sweep().storage, ["train/success_rate"]).step) == [10, 20]
