import json
import sys
from contextlib import closing
from typing import ClassVar

import numpy as np
import pytest
import torch
from ray.tune.trainable import trainable
from safetensors.torch import load_file

from skysweep.agents.deploy.export import export_team
from skysweep.agents.policies.rllib.algorithm_config import make_algorithm_config
from skysweep.agents.policies.rllib.flatten import ObservationPacker
from skysweep.agents.policies.team import Team
from skysweep.agents.trial import Surroundings
from skysweep.agents.trials import RllibTrial
from skysweep.cluster.config import load_config
from skysweep.cluster.ray.policy_evaluation import EvaluationTarget
from skysweep.cluster.ray.session import ray_session
from skysweep.core.errors import SkysweepError
from skysweep.envs.layouts.layout_builder import furnish, spread_starts
from skysweep.envs.missions import Goal
from skysweep.envs.sensors import Sensor, Spec

SMALL = {
    "scenario": "forest",
    "scenario.max_steps": 8,
    "detector": "truth",
    "compute.worlds": 4,
    "stop.env_steps": 128,
    "evaluation": {"episodes": 4, "detector": "truth", "pictures": False},
}
LAYERS = {"fcnet_hiddens": [8], "head_fcnet_hiddens": [8]}
COMMON = {"min_sample_timesteps_per_iteration": 64, "train_batch_size_per_learner": 16, "model_config": LAYERS}
REPLAY = COMMON | {"num_steps_sampled_before_learning_starts": 32, "rollout_fragment_length": 4}
DISCRETE = {"scenario.action": {"kind": "discrete"}}
TEAM = {"scenario": "three-gaps", "network.frames": 2, "compute.worlds": 2}
GROUPS = {
    "scenario.mission.uavs": 4,
    "scenario.groups": {
        "scouts": {"count": 2, "sensors": ["goal", "grey"], "policy": "shared"},
        "carrier": {"action": {"kind": "velocity", "yaw": False}},
        "traffic": {"policy": "script:straight"},
    },
}
CASES = {
    "SAC": (REPLAY, {}),
    "DQN": (REPLAY, DISCRETE),
    "TQC": (REPLAY, {}),
    "SAC team": (REPLAY, TEAM | {"network.shared": True}),
    "DQN team": (REPLAY, TEAM | DISCRETE),
    "SAC groups": (REPLAY, GROUPS),
    "PPO team": (COMMON | {"minibatch_size": 16, "num_epochs": 1}, TEAM),
    "PPO": (
        COMMON | {"minibatch_size": 16, "num_epochs": 1, "model_config": LAYERS | {"use_lstm": True}},
        {"scenario.sensors.grey": {}},
    ),
    "APPO": (COMMON | {"rollout_fragment_length": 4}, {}),
    "IMPALA": (COMMON | {"rollout_fragment_length": 4}, DISCRETE),
    "DreamerV3": (
        {"model_size": "nano", "batch_size_B": 2, "batch_length_T": 4, "horizon_H": 2, "training_ratio": 0.5}
        | {"min_sample_timesteps_per_iteration": 64},
        {},
    ),
}


def make_config(case, **changes):
    rllib, extra = CASES[case]
    config = RllibTrial(scenario=extra.get("scenario", "forest"), algorithm=case.split()[0], rllib=rllib)
    return config.changed({key: value for key, value in (SMALL | extra).items() if key != "scenario"} | changes)


@pytest.fixture(scope="module")
def ray():
    with ray_session(1):
        yield


def save_tensors(trainer, directory):
    trainer.save(directory)
    return load_file(directory / "learner.safetensors")


def is_same_tensors(first_tensors, second_tensors):
    return first_tensors.keys() == second_tensors.keys() and all(
        torch.equal(first_tensors[key], second_tensors[key]) for key in first_tensors
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_algorithm_trains_resumes_and_is_evaluated(case, ray, tmp_path, monkeypatch):
    monkeypatch.setattr(trainable, "DEFAULT_STORAGE_PATH", str(tmp_path / "ray_results"))
    config = make_config(case)
    config.check({})
    with closing(config.trainer(Surroundings(tmp_path))) as first:
        untrained, progress = save_tensors(first, tmp_path / "untrained"), first.step()
        trained = save_tensors(first, tmp_path / "checkpoint")
    assert progress.steps >= 64 and not progress.done
    assert progress.metrics["train/episode_steps"] <= 8 and "train/success_rate" in progress.metrics
    assert {file.suffix for file in (tmp_path / "checkpoint").iterdir()} == {".safetensors", ".json"}
    with closing(config.trainer(Surroundings(tmp_path))) as second:
        second.load(tmp_path / "checkpoint")
        if (replay_path := tmp_path / "checkpoint/replay.safetensors").exists():
            second._get_runner().save_replay_buffer(tmp_path / "restored")
            assert is_same_tensors(load_file(tmp_path / "restored"), load_file(replay_path))
        assert replay_path.exists() == (config.algorithm not in ("PPO", "APPO", "IMPALA"))
        extra = second.step()
        later, summary = save_tensors(second, tmp_path / "later"), second.finish(tmp_path)
    assert extra.done and summary.report["env_steps"] == progress.steps + extra.steps < 3 * 64
    assert not is_same_tensors(untrained, {key: later[key] for key in untrained})
    assert all(later[key] >= trained[key] for key in trained if key.endswith("/step"))
    assert summary.report["evaluation"]["episodes"] == 4 and "eval/success_rate" in summary.metrics
    assert EvaluationTarget.load(str(tmp_path / "model"), {}).config.algorithm == config.algorithm
    assert not (tmp_path / "ray_results").exists()


@pytest.mark.slow
@pytest.mark.parametrize("has_buffer", [True, False], ids=["current", "earlier release"])
def test_resumed_sac_learns_at_once_if_the_checkpoint_has_its_buffer(ray, tmp_path, has_buffer):
    config = make_config("SAC", **{"rllib.num_steps_sampled_before_learning_starts": 100})
    with closing(config.trainer(Surroundings(tmp_path))) as first:
        first.step(), first.step()
        trained = save_tensors(first, tmp_path / "checkpoint")
    assert trained["default_policy.alpha:0"] != 0 and any("target" in key for key in trained)
    if not has_buffer:
        (tmp_path / "checkpoint/replay.safetensors").unlink()
    with closing(config.trainer(Surroundings(tmp_path))) as second:
        second.load(tmp_path / "checkpoint")
        assert ("uav/uav_0/qf_loss" in second.step().metrics) == has_buffer
        assert is_same_tensors(save_tensors(second, tmp_path / "resumed"), trained) != has_buffer


@pytest.mark.slow
@pytest.mark.parametrize("case", ["DQN", "SAC team"])
def test_same_seed_gives_same_weights(ray, tmp_path, case):
    def train_tensors():
        with closing(make_config(case).trainer(Surroundings(tmp_path))) as trainer:
            trainer.step()
            return save_tensors(trainer, tmp_path / "checkpoint")

    assert is_same_tensors(train_tensors(), train_tensors())


@pytest.mark.slow
def test_kl_coefficient_is_restored(ray, tmp_path):
    with closing(make_config("PPO").trainer(Surroundings(tmp_path))) as trainer:
        trainer.step()
        coefficient = save_tensors(trainer, tmp_path / "checkpoint")["default_policy:kl_coeff"]
        trainer.load(tmp_path / "checkpoint")
        assert trainer._get_runner().get_state()["default_policy:kl_coeff"] == coefficient != 0.2


@pytest.mark.slow
def test_exploration_schedule_continues_from_the_step_count(ray, tmp_path):
    config = make_config("DQN", **{"rllib.epsilon": [[0, 1.0], [5000, 0.0]]})
    with closing(config.trainer(Surroundings(tmp_path))) as trainer:
        trainer.save(tmp_path / "checkpoint")
        trainer.load(tmp_path / "checkpoint")
        trainer.set_steps(2500)
        assert trainer.step().steps < 100
        runner = trainer._runner._algorithm.env_runner
        assert runner.module.epsilon_schedule.get_current_value() == pytest.approx(0.49, abs=0.01)
        assert trainer.finish(tmp_path).report["env_steps"] > 2500


@pytest.mark.slow
def test_start_from_copies_the_actor(ray, tmp_path):
    source = Team(make_config("SAC"))
    source.save(tmp_path / "source")
    config, inputs = make_config("SAC", seed=1, start_from="source"), {"source": tmp_path / "source"}
    config.check(inputs)
    with closing(config.trainer(Surroundings(tmp_path, inputs=inputs))) as trainer:
        assert trainer.finish(tmp_path).report["evaluation"]["started_from"]["difference"] == 0
    assert is_same_tensors(Team.load(tmp_path / "model").weights(), source.weights())
    with pytest.raises(SkysweepError, match="that run has algorithm=SAC"):
        make_config("TQC", start_from="source").check(inputs)


def test_sac_deterministic_action_is_the_squashed_mean():
    policy = Team(make_config("SAC")).policy(0)
    last = [layer for layer in policy.module.pi.modules() if isinstance(layer, torch.nn.Linear)][-1]
    last.weight.data.zero_()
    last.bias.data = torch.tensor([0.8, -2, 0, 0, -20, -20, -20, -20])
    inputs = policy.prepare({name: torch.from_numpy(spec.zeros(1)) for name, spec in policy.specs.items()})
    logits = policy.module.forward_exploration({"obs": inputs["vectors"]})["action_dist_inputs"]
    explored = policy.module.get_exploration_action_dist_cls().from_logits(logits).sample()
    assert torch.allclose(policy.get_deterministic_action(policy(inputs)[0]), explored, atol=0.02)


@pytest.mark.slow
def test_team_episode_ends_when_one_uav_has_crashed_and_the_rest_time_out(ray, tmp_path):
    config = make_config("PPO team", **{"scenario.max_steps": 30, "variation": False, "detector": "calibrated"})
    with closing(config.trainer(Surroundings(tmp_path))) as trainer:
        env = trainer._get_runner()._algorithm.env_runner.env
        agents, crashed = list(env.reset(seed=0)[0][0]), []
        while agents:
            actions = {agent: np.array([-1.0 * (agent == "uav_0"), 0, 0]) for agent in agents}
            _, _, (terminated, _), (truncated, _), _ = env.step([actions, {}])
            crashed += [agent for agent in terminated if terminated[agent]]
            agents = [agent for agent in agents if not (terminated[agent] or truncated[agent])]
        assert len(env.step([{}, {}])[0][0]) == 3
    assert crashed == ["uav_0"] and truncated == {"uav_1": True, "uav_2": True, "__all__": True}


class LeftOrRight(Goal):
    def draw(self, site, rng):
        return furnish(site, rng, spread_starts(site, rng), goals=np.array([[0, rng.choice([-4, 4]), 6]]))


class StripeCamera(Sensor):
    """Vertical stripes if the goal is to the east, otherwise horizontal ones. Every 4x4 block has the same mean."""

    needs_goal: ClassVar[bool] = True

    def spec(self, site):
        return Spec((1, 84, 84), "image", "uint8", low=0, high=255)

    def observe(self, raw, own):
        stripes = np.tile(np.uint8([40, 40, 200, 200]), (1, 84, 21))
        return np.where(own.goal[:, 1, None, None, None] > 0, stripes, stripes.mT)


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "success_range"), [("convolutions", (0.95, 1)), ("average", (0.3, 0.7))])
def test_dqn_learns_a_cue_that_the_averaged_image_hides(ray, tmp_path, monkeypatch, encoder, success_range):
    monkeypatch.setitem(sys.modules, "stripes", sys.modules[__name__])
    scenario = {
        "step_s": 1,  # long enough for the vehicle to reach the goal that the one action chooses
        "max_steps": 1,
        "bounds": {"north": [-20, 20], "east": [-20, 20], "altitude": [0, 20]},
        "uavs": {"starts": [[0, 0, 6]]},
        "mission": {"kind": "stripes:LeftOrRight", "goals": [[0, 4, 6]], "arrival_m": 3},
        "sensors": {"image": {"kind": "stripes:StripeCamera"}},
        "action": {"kind": "discrete", "moves": [[0, -1, 0, 0], [0, 1, 0, 0]]},
    }
    rllib = REPLAY | {"lr": 1e-3, "epsilon": 1.0, "model_config": {"fcnet_hiddens": [32], "fcnet_activation": "relu"}}
    changes = {"scenario": scenario, "rllib": rllib, "image_encoder": encoder, "evaluation.episodes": 100}
    config = RllibTrial(algorithm="DQN").changed(SMALL | {"stop.env_steps": 600} | changes)
    with closing(config.trainer(Surroundings(tmp_path))) as trainer:
        while not trainer.step().done:
            pass
        assert success_range[0] <= trainer.finish(tmp_path).metrics["eval/success_rate"] <= success_range[1]


@pytest.mark.parametrize(
    "sensors", [{"grey": {}, "goal": {}}, {"grey": {"width": 31}, "depth": {"width": 40, "height": 30}}]
)
def test_packed_and_float_vectors_hold_the_same_inputs(sensors):
    config = make_config("DQN", **{"scenario.sensors": sensors, "network.frames": 3})
    rng, packer = np.random.default_rng(0), ObservationPacker(config)
    observation = {
        name: torch.from_numpy(rng.uniform(0, 255, (2, *spec.shape)).astype(spec.dtype))
        for name, spec in config.input_specs.items()
    }
    (flat, images), (expected_flat, _) = (
        packer.split(packer.pack(observation)),
        packer.split(packer.concatenate(observation)),
    )
    assert torch.equal(flat, expected_flat) and is_same_tensors(images, {name: observation[name] for name in images})
    assert "grey" in images and packer.pack(observation)[0].numpy() in packer.space


def test_model_of_an_earlier_release_keeps_averaged_images_and_drops_ignored_keys(tmp_path):
    Team(make_config("DQN team", image_encoder="average")).save(tmp_path)
    content = json.loads((tmp_path / "team.json").read_bytes())
    del content["config"]["image_encoder"]
    content["config"]["rllib"] |= {"clip_rewards": 1, "replay_buffer_config": {"capacty": 5}}
    (tmp_path / "team.json").write_text(json.dumps(content))
    config = Team.load(tmp_path).config
    assert (config.image_encoder, config.rllib) == ("average", REPLAY | {"replay_buffer_config": {}})


def test_train_batch_size_takes_effect():
    config = RllibTrial(scenario="forest", rllib={"train_batch_size": 64})
    assert make_algorithm_config(config).total_train_batch_size == 64


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rllib.actor_l=1", "rllib.actor_l: unknown key.*did you mean 'actor_lr'"),
        ("rllib.model_config.fcnet_hidden=[4]", "did you mean 'fcnet_hiddens'"),
        ("rllib.gamma=high", "rllib.gamma: expected a number"),
        ("rllib.num_env_runners=2", "use compute.worlds"),
        ("rllib.lr=0.1", "rllib.lr: unknown key, or one that SAC ignores"),
        ("rllib.grad_clip=-1", "SAC rejects these settings"),
        ("rllib.clip_rewards=0.001", "rllib.clip_rewards: cannot be set here"),
        ("rllib.sgd_minibatch_size=16", "use rllib.minibatch_size"),
        ("rllib.train_batch_size=64", "rllib.train_batch_size: cannot take effect beside"),
        ("rllib.replay_buffer_config.capacty=9", "rllib.replay_buffer_config.capacty: .*did you mean 'capacity'"),
        ("rllib.replay_buffer_config.alpha=0.5", "rllib.replay_buffer_config.alpha: cannot take effect unless"),
        ("rllib.model_config.use_lstm=true", "rllib.model_config.use_lstm: cannot take effect with SAC"),
        ("rllib.model_config.conv_filters=[[8, 3, 1]]", "rllib.model_config.conv_filters: unknown key"),
        ("algorithm=BC", "algorithm: input should be 'SAC'"),
    ],
)
@pytest.mark.slow
def test_invalid_setting_is_rejected_before_ray_starts(override, message):
    with pytest.raises(SkysweepError, match=message):
        load_config("forest-sac", [override]).trial.check({})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "overrides"), [("forest-sac", []), ("forest-dqn", ["scenario.sensors.grey={}"])])
def test_shipped_config_exports_to_onnx(name, overrides, tmp_path):
    (error,) = export_team(Team(load_config(name, overrides).trial), None, tmp_path).values()
    assert error < 1e-4
