"""Directories that earlier releases wrote. Never write these again: add one for each new format."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from skysweep.agents.deploy.export import export_team
from skysweep.agents.deploy.onboard.pilot import Pilot, Senses
from skysweep.agents.planner.routes import Planner
from skysweep.agents.planner.vin.weights import Weights
from skysweep.agents.policies.team import Team
from skysweep.agents.trial import Surroundings
from skysweep.agents.trials import PpoTrial
from skysweep.cluster.tracking.client import connect
from skysweep.core.errors import SkysweepError
from skysweep.envs.maps.grid import Route

FORMAT_1 = Path(__file__).with_name("stored") / "format-1"
FORMAT_3 = FORMAT_1.with_name("format-3")
FRAME = (np.arange(84 * 84) % 251).reshape(84, 84).astype(np.uint8)


def test_a_model_flies_as_it_did():
    actions = Team.load(FORMAT_1 / "model").act(0, {"image": FRAME[None, None], "box": [[0.4, 0.4, 0.5, 0.5, 0.01]]})
    np.testing.assert_allclose(actions, [[-1.0, -0.54285, 0.28788]], atol=1e-4)


@pytest.mark.parametrize("name", ["team.json", "team.safetensors"])
def test_a_model_that_was_cut_short_is_called_damaged(name, tmp_path):
    model = shutil.copytree(FORMAT_1 / "model", tmp_path / "model", copy_function=shutil.copyfile)
    (model / name).write_bytes((model / name).read_bytes()[:-30])
    with pytest.raises(SkysweepError, match=f"{name}: is damaged"):
        Team.load(model)


def test_a_checkpoint_with_memory_and_every_encoder_flies_as_it_did_and_trains_on(tmp_path):
    team = Team.load(directory := FORMAT_1.with_name("format-2") / "checkpoint")
    seen = {
        name: (np.arange(spec.size) % 7 / 7 * (255 if spec.dtype == "uint8" else 1))
        .reshape(spec.shape)
        .astype(spec.dtype)
        for name, spec in team.config.scenario.observation_specs.items()
    }
    expected = [[0.10175, 0.00755, -0.08612, 0.13291], [0.12192, 0.0011, -0.09395, 0.15954]]
    np.testing.assert_allclose([team.act(0, seen) for _ in range(2)], expected, atol=1e-4)
    trial = PpoTrial.model_validate(team.config.changed({"stop.env_steps": 192}).model_dump())
    with closing(trial.trainer(Surroundings(tmp_path))) as trainer:
        trainer.load(directory)
        assert trainer.step().steps > 0


def test_a_self_play_checkpoint_acts_as_it_did_and_resumes_with_its_pool(tmp_path):
    team = Team.load(directory := FORMAT_3 / "checkpoint")
    expected = {0: [-0.06051, 0.028, 0.02525], 3: [-0.01716, -0.00486, 0.01706]}
    for group in team.groups:
        specs, uav = group.config.scenario.observation_specs, group.agents.start
        observation = {name: (np.arange(spec.size) % 7 / 7).reshape(spec.shape) for name, spec in specs.items()}
        np.testing.assert_allclose(team.act(uav, observation), expected[uav], atol=1e-4)
    trial = PpoTrial.model_validate(team.config.changed({"stop.env_steps": 384}).model_dump())
    with closing(trial.trainer(Surroundings(tmp_path))) as trainer:
        trainer.load(directory)
        assert "train/group/evader/pool_success_rate" in trainer.step().metrics


def test_a_bundle_whose_radio_carries_a_reading_acts_as_it_did_and_exports_again(tmp_path):
    raw = {"lidar": np.linspace(1, 12, 24), "radio": np.ones((2, 15)), "sighting": np.ones((1, 7))}
    senses = Senses(raw, 6, motion=np.linspace(0, 1, 12), position=np.array([0, 0, 6]))
    exported, *_ = export_team(Team.load(FORMAT_3 / "checkpoint"), None, tmp_path / "bundles")
    for bundle in (FORMAT_3 / "bundle", exported):
        np.testing.assert_allclose(Pilot(bundle).step(senses).velocity, [-0.07233, 0.0797, 0.05435], atol=1e-3)


def test_a_bundle_flies_as_it_did():
    decision = Pilot(FORMAT_1 / "bundle").decide(FRAME, np.zeros((128, 128, 3), np.uint8), altitude=6)
    np.testing.assert_allclose(decision.velocity, [-5.0, -1.90989, 0.65383], atol=1e-3)


def test_planner_weights_find_the_way_round_a_wall():
    blocked = np.zeros((64, 64), bool)
    blocked[:56, 32] = True
    trip = Planner(blocked, weights=Weights.load(FORMAT_1 / "planner")).fly(Route((5, 5), (60, 5)))
    assert trip.reached and trip.cells[:, 1].max() >= 56


@pytest.mark.slow
def test_a_spool_reaches_mlflow_and_its_checkpoint_trains_on(skysweep, tmp_path):
    shutil.copytree(FORMAT_1 / "sweeps", tmp_path / "sweeps", copy_function=shutil.copyfile)
    env = {"SKYSWEEP_HOME": str(tmp_path)}
    done = skysweep("train", FORMAT_1 / "run.yaml", "stop.env_steps=192", "--name", "kept", "--json", env=env)
    assert done.returncode == 0, done.stderr
    client, run_id = connect(f"sqlite:///{tmp_path}/mlflow.db"), json.loads(done.stdout)["run_id"]
    curve = {point.step: point.value for point in client.get_metric_history(run_id, "uav/uav_0/value_loss")}
    assert sorted(curve) == [64, 128, json.loads(done.stdout)["env_steps"]] and max(curve) >= 192
    assert [curve[64], curve[128]] == pytest.approx([16.746807, 15.285117])
    assert client.get_run(run_id).data.tags["skysweep.restore.1"].startswith("from step 128")
