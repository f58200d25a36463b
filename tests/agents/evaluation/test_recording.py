import csv
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skysweep
from skysweep.agents.evaluation import recording, rollouts
from skysweep.agents.evaluation.outputs.trajectory_export import write_trajectories
from skysweep.agents.evaluation.recording import EpisodeTrajectory, RecordingOptions, TrajectoryStore
from skysweep.agents.trial import Surroundings
from skysweep.core.errors import SkysweepError
from skysweep.envs.task.results import Episode


class HoveringPolicy:
    def __init__(self, scenario, env_count):
        self.actions = scenario.action.spec().zeros(env_count, len(scenario.uav_names))

    def act(self, step):
        return self.actions


class UnseededPolicy(HoveringPolicy):
    def act(self, step):
        return self.actions + np.random.default_rng().uniform((0.4, 0, 0), (1, 0, 0), self.actions.shape)


@given(st.lists(st.booleans(), min_size=1, max_size=90), st.randoms(use_true_random=False), st.integers(0, 800))
def test_store_keeps_the_first_failures_and_successes_in_any_finishing_order(successes, random, max_bytes):
    options, indices = RecordingOptions((len(successes) - 1,), max_bytes), list(range(len(successes)))
    stores = TrajectoryStore(options), TrajectoryStore(options)
    for index in random.sample(indices, len(indices)):
        episode = Episode(0, index, *[np.zeros(1)] * 5, successes[index])
        stores[index % 2].add(index, EpisodeTrajectory(episode, np.zeros(1), np.zeros(1)))
    stores[0].merge(stores[1])
    failed, succeeded = ([index for index in indices if successes[index] == key] for key in (False, True))
    sample = {*failed[: recording.SAMPLE_COUNT], *succeeded[: recording.SAMPLE_COUNT], indices[-1]}
    trajectories = stores[0].trajectories
    assert trajectories.keys() == (set(indices) if 8 * len(indices) <= max_bytes else sample)
    detailed = {index for index, trajectory in trajectories.items() if trajectory.details is not None}
    assert detailed == {*failed[:3], *succeeded[:1], indices[-1]}


def test_details_hold_the_observations_rewards_and_values_of_each_step(make_team, tmp_path):
    team, received = make_team(), []

    class LoggingPolicy(HoveringPolicy):
        def act(self, step):
            received.append(step.observation["depth"][0].copy())
            return self.actions + np.array([1, 0, 0])

    results = [
        rollouts.evaluate(policy, team.config, Surroundings(tmp_path), [3], recording=RecordingOptions())
        for policy in (team, LoggingPolicy)
    ]
    trajectory, external = (result.trajectories[0] for result in results)
    np.testing.assert_array_equal(trajectory.details["team/depth"], received)
    assert trajectory.details["reward_terms"].sum() == pytest.approx(trajectory.episode.rewards.sum(), rel=1e-5)
    assert trajectory.details["value"][:-1] == pytest.approx(0.5 / team.config.ppo.reward_scale)
    assert np.isnan(external.details["value"]).all()


def test_peak_memory_does_not_grow_with_the_trajectories(make_team, monkeypatch, tmp_path):
    monkeypatch.setattr(rollouts, "MAX_ENVS", 8)
    monkeypatch.setattr(recording, "SAMPLE_COUNT", 4)
    ring = {"scenario.uavs.starts": [], "scenario.mission": {"kind": "goal", "uavs": 16, "distance_m": 30}}
    config = make_team(ring | {"scenario.obstacles": [], "scenario.sensors": ["goal"]}).config
    peaks = []
    for count in (1, 16, 96):
        tracemalloc.start()
        options = RecordingOptions(max_bytes=100_000)
        result = rollouts.evaluate(HoveringPolicy, config, Surroundings(tmp_path), range(count), recording=options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.2 * 80 * result.trajectories[0].rows.nbytes


def test_episodes_that_were_not_recorded_are_repeated_exactly(make_team, monkeypatch, tmp_path):
    monkeypatch.setattr(rollouts, "BATCH_EPISODES", 4)
    team = make_team()
    team.policies["uav_0"].mean.weight.data.fill_(0.02)  # so that the sensor noise changes the trajectory
    recorded, unrecorded = (skysweep.evaluate(team, episodes=6, record=record, quiet=True) for record in ([5], False))
    assert not unrecorded.evaluation.trajectories
    pd.testing.assert_frame_equal(recorded.trajectories, unrecorded.trajectories)
    recorded.replay(first := tmp_path / "first.html", [5])
    unrecorded.replay(second := tmp_path / "second.html", [5])
    assert first.read_bytes() == second.read_bytes()


def test_repeating_a_nondeterministic_policy_is_rejected(make_team):
    scores = skysweep.evaluate(UnseededPolicy, scenario=make_team().config.scenario, episodes=40, record=False)
    with pytest.raises(SkysweepError, match="not deterministic"):
        _ = scores.trajectories


def test_outcome_that_resembles_a_formula_is_escaped(make_team, tmp_path):
    result = skysweep.evaluate(make_team(), episodes=1, quiet=True).evaluation
    outcomes = replace(result.outcomes, names=("=1+1",) * len(result.outcomes.names))
    write_trajectories(result.trajectories.values(), outcomes, path := tmp_path / "trajectories.csv")
    assert list(csv.DictReader(path.read_text().splitlines()))[-1]["outcome"] == "'=1+1"
