import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import skysweep as package
from skysweep import SkysweepError, evaluate, load, sweep, train
from skysweep.cluster.api.arguments import as_experiment
from skysweep.cluster.config import load_config
from skysweep.envs import gym_env
from skysweep.envs.scene.scenario import load_scenario

EXAMPLES = Path(__file__).parents[3] / "docs/examples"


class Straight:
    def __init__(self, scenario, n_worlds):
        self.actions = np.tile([1.0, 0, 0, 0], (n_worlds, 1, 1))

    def act(self, step):
        return self.actions


def test_every_name_of_the_package_can_be_imported():
    assert all(getattr(package, name).__name__ == name for name in package.__all__)


def test_python_overrides_equal_command_line_overrides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("wald ü.yaml").write_text(load_scenario("forest").changed({"max_steps": 7}).model_dump_json())
    expected = load_config("forest", ["scenario=wald ü.yaml", "ppo.lr=1e-5", "network.hidden=[8, 4]", "seed=3"]).trial
    values = {"scenario": Path("wald ü.yaml"), "ppo.lr": 1e-5, "network.hidden": (8, 4), "seed": np.int64(3)}
    assert as_experiment("forest", values).trial == expected
    assert as_experiment({"extends": "forest"} | values, "seed=3").trial == expected
    assert as_experiment("forest", values | {"scenario": expected.scenario}).trial == expected
    assert [path.name for path in tmp_path.iterdir()] == ["wald ü.yaml"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train({"ppo": {"lrr": 1}}), "^config: ppo.lrr: unknown key"),
        (lambda: train("forest", {"detector": object()}), "name your own code as module:name"),
        (lambda: train("smoke"), "is a sweep"),
        (lambda: sweep({"extends": "smoke"}), "add name="),
        (lambda: load(None), "^run: expected .* got None"),
        (lambda: evaluate(Straight), "has no scenario"),
        (lambda: evaluate(Straight, scenario="forest", episodes=0), "^episodes: "),
        (lambda: evaluate(Straight, scenario="forest", dropout=2), "^dropout"),
        (lambda: evaluate(Straight, "ppo.lr=1", scenario="forest"), "^ppo.lr: has no effect"),
        (lambda: evaluate(Straight, "variation.noise=0.5", scenario="forest"), "^variation.noise: has no effect"),
        (lambda: evaluate(Straight, "evaluation={pictures: false}", scenario="forest"), "^evaluation.pictures: "),
        (lambda: evaluate(Straight, "airsim.instances=2", scenario="forest"), "^airsim.instances: has no effect"),
        (lambda: evaluate(Straight, "seed=3", scenario="forest", seed=4), "^seed=3: contradicts --seed 4"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(SkysweepError, match=message):
        call()


@pytest.mark.slow
def test_rllib_sweep_returns_data_frames_and_loadable_team():
    small = {
        "scenario.max_steps": 8,
        "compute.worlds": 4,
        "stop.env_steps": 64,
        "rllib": {"num_steps_sampled_before_learning_starts": 32, "train_batch_size_per_learner": 16},
        "evaluation": {"episodes": 4, "pictures": False},
    }
    search = {"space": {"rllib.gamma": [0.9, 0.95]}, "concurrency": 1}
    results = sweep({"extends": "forest-dqn", "sweep": search}, small, name="from-python", quiet=True)
    assert results.state == "finished" and results.record.tracking_error is None
    assert results.trials["config/rllib.gamma"].tolist() == [0.9, 0.95]
    assert results.leaderboard["mean"][0] == results.score == results.trials.score.max()
    assert set(results.curves("train/return").setting) == set(results.trials.setting)
    assert load(results.model(1)).config.rllib["gamma"] == 0.95

    team, env = load("from-python"), gym_env(results.config.scenario)
    assert env.action_space.contains(team.act(env.reset(seed=0)[0]))
    scores = evaluate(results, episodes=3, without="depth", against=team, quiet=True)
    assert scores.conditions.index.tolist() == ["plain", "without depth"]
    assert scores.report["against"]["return"] == pytest.approx(scores.episodes["return"].mean())


def test_external_policy_data_frames_are_consistent():
    scores = evaluate(Straight, {"scenario.max_steps": 30}, scenario="forest", episodes=6, quiet=True)
    ends = scores.trajectories.dropna(subset="outcome")
    assert scores.episodes.success.mean() == scores.success_rate and len(scores.episodes) == 6
    assert ends.step.tolist() == scores.flights.steps.tolist() == scores.episodes.steps.tolist()
    assert ends.outcome.tolist() == scores.flights.outcome.tolist()
    np.testing.assert_allclose(ends.north, scores.flights.north, atol=1e-3)


def test_seed_and_episode_overrides_equal_the_options():
    def get_returns(*overrides, **options):
        return evaluate(Straight, overrides, scenario="forest", quiet=True, **options).episodes["return"].tolist()

    assert get_returns("seed=3", "evaluation.episodes=2") == get_returns(seed=3, episodes=2) != get_returns(episodes=2)


@pytest.mark.slow
def test_benchmarl_trains_a_swarm(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarl_team.py", "250", "2"])
    experiment = runpy.run_path(str(EXAMPLES / "benchmarl_team.py"))["experiment"]
    assert experiment.total_frames == 250 and experiment.optimizers["uav"]["loss_objective"].state
    assert "on 2 episodes of swarm" in capsys.readouterr().out


@pytest.mark.slow
def test_stable_baselines3_trains_a_team_whose_uavs_end_at_different_times(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sb3_team.py", "384", "2"])
    example = runpy.run_path(str(EXAMPLES / "sb3_team.py"))
    assert example["model"].num_timesteps == 384 and example["model"].policy.optimizer.state
    assert "on 2 episodes of three-gaps" in capsys.readouterr().out

    team, actions = example["team"], np.array([[-1, 0, 0], [0, 0, 0], [0, 0, 0]], np.float32)
    team.reset(seed=0)
    infos = [team.step(actions)[-1] for _ in range(40)]
    assert [any("outcome" in step[uav] for step in infos) for uav in range(3)] == [True, False, False]
