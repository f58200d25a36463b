import contextlib
import csv
import io
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skysweep.cluster.config import load_config
from skysweep.cluster.config.effect_checks import check_settings_take_effect
from skysweep.cluster.sweep.execution.driver import Driver
from skysweep.cluster.sweep.execution.worker import Worker, WorkerMessage
from skysweep.cluster.sweep.recording.report import publish_report
from skysweep.cluster.sweep.recording.tournament_report import RATING_HIGH, RATING_LOW, compute_tournament_metrics
from skysweep.cluster.sweep.resources import Node
from skysweep.cluster.sweep.search.tournament import Tournament, compute_rating
from skysweep.cluster.sweep.store.sweep_manifest import register_sweep
from skysweep.cluster.sweep.store.sweep_state import Journal, Trial
from skysweep.cluster.tracking.event_log import read_segments
from skysweep.core.errors import SkysweepError

SHORT = ["scenario.max_steps=4", "compute.worlds=5", "compute.threads=1", "ppo.batch=48", "stop.env_steps=48"]
SHORT += ["self_play.reference_episodes=1", "evaluation.episodes=2", "evaluation.pictures=false"]
NODES = [Node({"CPU": 1})]


def create_driver(job, *overrides):
    experiment, journal = load_config("pursuit-evasion", [*SHORT, *overrides]), Journal(job.storage, lambda: None)
    return Driver(
        job.name, experiment, register_sweep(job.storage, experiment, {}, journal.ledger.segments > 0), journal
    )


def make_entrants(count):
    fields = {"seed_offset": 0, "values": {}, "state": "finished", "output_steps": 1}
    return [Trial(number=i, setting=i, output=f"output-{i}", score=i, **fields) for i in range(count)]


@given(st.permutations(range(6)), st.integers(2, 8), st.floats(-2, 2))
@settings(derandomize=True, max_examples=30)
def test_win_rates_recover_the_order_of_strength_whichever_side_has_the_advantage(strengths, panel_size, advantage):
    trials = make_entrants(6)
    tournament = Tournament(trials, panel_size)
    for home in trials:
        for away in tournament.list_missing_opponents(home):
            lead = strengths[home.number] - strengths[away.number] + advantage
            home.matches = home.matches | {away.output: 1 / (1 + np.exp(-lead))}
    assert sum(len(trial.matches) for trial in trials) == 36 - max(6 - panel_size, 0) ** 2
    assert np.argsort(list(map(tournament.compute_win_rate, trials))).tolist() == np.argsort(strengths).tolist()


def test_rating_is_on_the_elo_scale_and_its_interval_covers_the_true_rating():
    assert compute_rating(10 / 11, 10**6) == pytest.approx(400, abs=0.01)
    (trial,), true_rating, covered = make_entrants(1), 400 * np.log10(0.7 / 0.3), []
    for win_count in np.random.default_rng(0).binomial(200, 0.7, 400):
        trial.win_rate, trial.tournament_episodes = win_count / 200, 200
        metrics = compute_tournament_metrics(trial)
        covered.append(metrics[RATING_LOW] < true_rating < metrics[RATING_HIGH])
    assert 0.93 < np.mean(covered) < 0.99


def test_tournament_outranks_own_scores_and_an_extension_plays_only_new_matches(current_job):
    def run_sweep(trial_count):
        """A higher trial number wins its matches, but has a lower score against the references."""
        driver, pairs = create_driver(current_job, *space, f"sweep.budget.trials={trial_count}"), []
        while request := driver.pop_request(NODES):
            attempt, number = driver.start_attempt(request), request.trial.number
            message = WorkerMessage(48, {driver.final_metric: 1 / (1 + number)}, output=str(number), is_trained=True)
            message.completed = "finish" if attempt.command == "train" else attempt.command
            for match in attempt.matches:
                assert attempt.config.scenario.mission.capture_m == 1.5
                pairs.append((number, int(match.away_output)))
                message.win_rates[match.away_output] = 0.4 + 0.1 * (number - int(match.away_output))
            driver.on_message(request.trial, message)
        driver.journal.flush()
        return pairs, [(entry.trials[0].number, entry.mean) for entry in driver.build_leaderboard()]

    space = ["sweep.space={scenario.mission.capture_m: [1, 2, 3]}"]
    assert run_sweep(2) == (
        list(itertools.product([0, 1], repeat=2)),
        [(1, pytest.approx(0.55)), (0, pytest.approx(0.45))],
    )
    pairs, leaderboard = run_sweep(3)
    assert pairs == [(0, 2), (1, 2), (2, 0), (2, 1), (2, 2)]
    np.testing.assert_allclose(leaderboard, [(2, 0.6), (1, 0.5), (0, 0.4)])
    assert run_sweep(3) == ([], leaderboard)


@pytest.mark.slow
def test_trained_trials_play_each_other_and_the_report_has_their_ratings(current_job):
    driver = create_driver(current_job, "sweep.space={network.hidden: [[8], [4, 4]]}", "sweep.tournament.episodes=3")
    with contextlib.closing(Worker(current_job.storage)) as worker:
        while request := driver.pop_request(NODES):
            worker.start_attempt(driver.start_attempt(request).to_bytes())
            while driver.on_message(request.trial, message := worker.run_step()) or not message.completed:
                pass
    driver.journal.flush()
    publish_report(current_job.name, driver.experiment, current_job.storage, driver.journal)
    driver.journal.flush()
    files = {path.rpartition("/")[2]: path for path in current_job.storage.list() if path.startswith("report-")}
    matches = list(csv.reader(io.StringIO(current_job.storage.read(files["matches.csv"]).decode())))
    assert matches[1:] == [[home, away, "0"] for home in "01" for away in "01"], "no capture is possible in 4 steps"
    assert b"Ranked by tournament/win_rate" in (page := current_job.storage.read(files["report.html"]))
    assert b"<th>against 1</th>" in page
    entries = [entry for segment in read_segments(current_job.storage) for entry in segment.entries]
    ratings = {entry.run: entry.metrics["tournament/rating"] for entry in entries if RATING_LOW in entry.metrics}
    assert ratings == {"0": 0, "1": 0} and entries[-1].team_tags["skysweep.metric"] == "tournament/win_rate"
    assert [trial.score for trial in driver.trials.values()] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("overrides", "error"),
    [
        (["sweep.mode=min"], "sweep.mode: expected max"),
        (["sweep.tournament.episodes=5", "self_play=null"], "sweep.tournament: expected self_play"),
    ],
)
def test_settings_that_contradict_a_tournament_are_rejected(overrides, error):
    with pytest.raises(SkysweepError, match=error):
        check_settings_take_effect(load_config("pursuit-evasion", ["sweep.seeds=2", *overrides]))
