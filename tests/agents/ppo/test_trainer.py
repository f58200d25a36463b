import importlib
import json

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from skysweep.agents.policies.team import Team
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.core.errors import SkysweepError


def train_until_done(trainer):
    progress = [trainer.step()]
    while not progress[-1].done:
        progress.append(trainer.step())
    return progress


def save_tensors(trainer, directory):
    trainer.save(directory)
    return {f"{path.name}/{k}": v for path in directory.glob("*.safetensors") for k, v in load_file(path).items()}


def are_weights_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


@pytest.mark.slow
def test_a_uav_learns_to_find_the_marker(trainer_for, tmp_path):
    changes = [
        "scenario=open-field",
        "detector=truth",
        "evaluation.detector=truth",
        "network.inputs=box",
        "compute.threads=1",
    ]
    config = load_config("quick", [*changes, "stop.env_steps=25000", "evaluation.episodes=50"]).trial
    trainer = trainer_for(config)
    progress = train_until_done(trainer)
    summary = trainer.finish(tmp_path)
    assert summary.metrics["eval/success_rate"] >= 0.8
    assert 25000 <= summary.report["env_steps"] == sum(step.steps for step in progress) < 25064
    assert {"train/return", "train/outcome/zone", "train/reward/area", "uav/uav_0/return"} <= progress[
        -1
    ].metrics.keys()
    assert Image.open(tmp_path / "flight.gif").n_frames > 10
    assert Image.open(tmp_path / "flights.png").width > 400
    again = config.evaluate_again(tmp_path / "model", Surroundings(tmp_path))
    assert again.metrics["eval/return"] != summary.metrics["eval/return"]


def test_the_seed_alone_decides_the_result(tiny, trainer_for, tmp_path):
    results = []
    for index, changes in enumerate([{}, {"compute.threads": 2}, {"seed": 1}]):
        train_until_done(trainer := trainer_for(tiny.changed(changes)))
        results.append(save_tensors(trainer, tmp_path / str(index)))
    assert are_weights_equal(results[0], results[1])
    assert not are_weights_equal(results[0], results[2])


def test_a_checkpoint_restores_everything_and_new_settings_hold_at_once(tiny, trainer_for, tmp_path):
    config = tiny.changed({"evaluation.candidates": 20, "ppo.kl_weight": 0.2, "ppo.lr_end_share": 1})
    first, second = trainer_for(config), trainer_for(config.changed({"ppo.lr": 5e-5, "seed": 3}))
    steps = sum(first.step().steps for _ in range(3))
    saved = save_tensors(first, tmp_path / "a")
    second.load(tmp_path / "a")
    assert are_weights_equal(saved, save_tensors(second, tmp_path / "b"))
    assert saved["optimisers.safetensors/uav_0/kl_weight"] != pytest.approx(0.2)
    assert any(key.startswith("candidates") for key in saved)
    remaining = train_until_done(second)
    assert 256 <= steps + sum(progress.steps for progress in remaining) < 256 + 4
    assert remaining[0].metrics["uav/uav_0/lr"] == pytest.approx(5e-5)


def test_shared_weights_are_one_policy_that_a_larger_team_can_start_from(tiny, trainer_for, tmp_path):
    train_until_done(trainer := trainer_for(tiny.changed({"network.shared": True})))
    trainer.finish(tmp_path)
    source = Team.load(tmp_path / "model")
    assert list(source.policies) == ["shared"]

    config, inputs = tiny.changed({"scenario": "six-abreast", "start_from": "a-run"}), {"a-run": tmp_path / "model"}
    config.check(inputs)
    trainer_for(config, inputs=inputs).save(tmp_path / "six")
    assert are_weights_equal(Team.load(tmp_path / "six").policy(5).state_dict(), source.policy(0).state_dict())
    with pytest.raises(SkysweepError, match=r"network\.hidden"):
        config.changed({"network.hidden": [8]}).check(inputs)


@pytest.mark.slow
def test_a_fine_tune_keeps_edited_code_and_says_if_it_made_the_team_worse(tiny, trainer_for, tmp_path, monkeypatch):
    lane = {"scenario.no_fly_zones": [], "scenario.uavs.starts": [[70, 0, 5]], "scenario.target.spread": [0, 0, 0]}
    successful_team = Team(config := tiny.changed(lane | {"scenario.uavs.spread": [0, 0, 0], "evaluation.episodes": 8}))
    successful_team.policy(0).mean.bias.data[0] = 1
    successful_team.save(tmp_path / "good")
    for directory, text in ((tmp_path / "good/code", "WEIGHT = 1"), (tmp_path / "edited", "WEIGHT = 2")):
        directory.mkdir()
        (directory / "fine_tuned_term.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "edited")
    inverted_rewards = {"reward.arrival": -99, "reward.progress": -9, "ppo.lr": 0.02, "stop.env_steps": 2048}
    config = config.changed(inverted_rewards | {"start_from": "good", "evaluation.candidates": 1})
    train_until_done(trainer := trainer_for(config, inputs={"good": tmp_path / "good"}))
    description = "\n".join(config.describe(trainer.finish(tmp_path).report))
    assert "worse than the one it started from, which scores 100.0%" in description and "95% interval" in description
    assert importlib.import_module("fine_tuned_term").WEIGHT == 2


def test_a_model_from_a_newer_release_is_refused(tiny, tmp_path):
    Team(tiny).save(tmp_path)
    (tmp_path / "team.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(SkysweepError, match="newer"):
        Team.load(tmp_path)
