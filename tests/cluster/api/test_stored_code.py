"""Evaluation and loading of models that store the user's code."""

import json
import sys
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner

from skysweep import SkysweepError, Team, evaluate, load
from skysweep.agents.common.config_checks import check_components
from skysweep.agents.config.ppo import FfPpoConfig
from skysweep.cluster.cli import cli
from skysweep.cluster.ray.policy_evaluation import EvaluationTarget
from skysweep.core.user_code import snapshot
from skysweep.envs import parallel_env

SOURCE = """
import os

import torch

from skysweep.envs.missions import Mission, Reward, ending, furnish, reward, spread_starts

open(os.environ["IMPORT_LOG"], "a").close()


class Waiting(Mission):
    def draw(self, site, rng):
        return furnish(site, rng, spread_starts(site, rng))

    @ending(success=True)
    def done(self, state):
        return state.steps >= {step_count}

    def figures(self, state, world):
        return {{"north": state.position[world, 0, 0]}}


class Bonus(Reward):
    def __call__(self, state):
        return {bonus}


class Trunk(torch.nn.Module):
    def __init__(self, network):
        super().__init__()

    def forward(self, position):
        return torch.ones_like(position[:, :1]).repeat(1, {step_count})
"""


class Project:
    def __init__(self, directory):
        self.directory, self.module = directory, f"terms_{uuid.uuid4().hex}"
        self.scenario = {
            "max_steps": 5,
            "bounds": {"north": [-20, 20], "east": [-20, 20], "altitude": [0, 30]},
            "uavs": {"starts": [[0, -5, 6], [0, 5, 6]]},
            "mission": {"kind": f"{self.module}:Waiting"},
            "sensors": {"position": {}},
        }
        self.config = {"scenario": self.scenario, "reward": {"bonus": {"kind": f"{self.module}:Bonus", "weight": 1}}}
        Path("scenario.json").write_text(json.dumps(self.scenario))
        Path("config.json").write_text(json.dumps(self.config))

    def write_source(self, step_count=2, bonus="1.0"):
        Path(f"{self.module}.py").write_text(SOURCE.format(step_count=step_count, bonus=bonus))
        sys.modules.pop(self.module, None)

    def save_model(self, name, step_count=2, **network):
        self.write_source(step_count)
        Team(FfPpoConfig.model_validate(self.config | {"network": {"hidden": [4]} | network})).save(
            self.directory / name
        )
        (code_directory := self.directory / name / "code").mkdir()
        Path(f"{self.module}.py").rename(code_directory / f"{self.module}.py")
        del sys.modules[self.module]
        Path("imported").unlink()
        return self.directory / name


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(snapshot, "_selections", {})
    monkeypatch.setenv("IMPORT_LOG", str(tmp_path / "imported"))
    return Project(tmp_path)


def run_cli(*args):
    return json.loads(CliRunner().invoke(cli, [*map(str, args), "--json"], catch_exceptions=False).stdout)


def test_foreign_model_is_evaluated_only_with_consent(project):
    model = project.save_model("model")
    with pytest.raises(SkysweepError, match="--trust-code"):
        run_cli("evaluate", model)
    assert not Path("imported").exists()
    assert run_cli("evaluate", model, "--episodes", 3, "--trust-code")["success_rate"] == 1


def test_policy_loads_without_running_mission_or_reward_code(project):
    model = project.save_model("model")
    team = load(model)
    assert len(team.policy_names) == 2 and team.act(1, {"position": [0, 0, 6]}).shape == (3,)
    with pytest.raises(SkysweepError, match=r"Waiting.*trust_code=True"):
        parallel_env(team.config.scenario).reset()
    assert not Path("imported").exists()


def test_start_from_check_runs_no_stored_code(project):
    model, scenario = project.save_model("model"), project.scenario | {"uavs": {}}
    check_components(
        FfPpoConfig(
            scenario=scenario | {"mission": {"kind": "goal", "distance_m": 9}},
            network={"hidden": [4]},
            start_from="model",
        ),
        {"model": model},
    )
    assert not Path("imported").exists()


def test_stored_simulator_command_needs_consent_unless_the_user_gave_it(tmp_path):
    command = f"/opt/{uuid.uuid4().hex}.sh"
    config = FfPpoConfig(scenario="forest").changed({"simulator": "airsim", "airsim.command": command})
    Team(config).save(tmp_path)
    assert EvaluationTarget.load(tmp_path, {"airsim.command": command}).config.airsim.command == command
    assert EvaluationTarget.load(tmp_path, {"simulator": "embedded"}).config.simulator == "embedded"
    with pytest.raises(SkysweepError, match=f"{command}.*--trust-code"):
        EvaluationTarget.load(tmp_path, {})
    check_components(config, {})
    assert EvaluationTarget.load(tmp_path, {}).config.airsim.command == command


def test_scenario_option_uses_the_edited_mission_and_default_uses_the_stored_one(project, capsys):
    model = project.save_model("model")
    project.write_source(step_count=99)
    assert evaluate(model, scenario="scenario.json", episodes=3).success_rate == 0
    assert evaluate(model, episodes=3, trust_code=True).success_rate == 1
    assert f"{project.module} (differs from your local file)" in capsys.readouterr().err
    assert evaluate(model, scenario="scenario.json", episodes=3).success_rate == 0


@pytest.mark.parametrize("use_ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_models_with_different_versions_of_one_module_are_compared(project, use_ray):
    first, second = (project.save_model(f"v{count}", count, custom=f"{project.module}:Trunk") for count in (2, 9))
    report = evaluate(first, against=second, episodes=3, trust_code=True, ray=use_ray).report
    baseline, metric = report["against"], report["against"]["figure_differences"]["north"]
    assert report["success_rate"] == baseline["success_rate"] == 1
    assert metric["difference"] == pytest.approx(report["figures"]["north"] - baseline["figures"]["north"])
    assert metric["episodes"] == 3 and metric["interval"][0] <= metric["difference"] <= metric["interval"][1]


def test_scenario_check_accepts_a_config_and_a_run(project):
    assert run_cli("scenario", "check", project.save_model("model"), "--trust-code")["uavs"] == 2
    project.write_source()
    assert run_cli("scenario", "check", "config.json")["uavs"] == 2
    with pytest.raises(SkysweepError, match=r"absent\.yaml: no such scenario, config or run"):
        run_cli("scenario", "check", "absent.yaml")


@pytest.mark.parametrize(
    ("bonus", "message"),
    [("state.position[..., 0].mean(axis=1)", "bonus.*shape"), ("state.absent", r"Bonus\.__call__ .*line \d+|bonus")],
)
def test_scenario_check_runs_custom_terms(project, bonus, message):
    project.write_source(bonus=bonus)
    with pytest.raises(SkysweepError, match=message):
        run_cli("scenario", "check", "config.json")
