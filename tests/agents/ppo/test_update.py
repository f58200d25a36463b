import math

import numpy as np
import pytest
import torch
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchDiagGaussian

from skysweep.agents.config.ppo import PpoConfig
from skysweep.agents.policies.team import Team
from skysweep.agents.ppo.distributions import Categorical, Gaussian
from skysweep.agents.ppo.gae import compute_advantages
from skysweep.agents.ppo.learner import BATCH_STEPS, ENV_STEPS, PpoLearner, make_batch
from skysweep.agents.ppo.loss import Outputs, compute_ppo_loss
from skysweep.agents.ppo.sampler import Sampler, SampleRequest
from skysweep.agents.ppo.training_metrics import label_learner_metrics
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.envs.simulator import Status
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator


def sample_rollout(config, directory, env_steps=64, team=None, rounds=1):
    team, sampler = team or Team(config), Sampler(config, Surroundings(directory), 0, 4, 1)
    request = SampleRequest({"team": team.stack_weights(team.groups[0])}, env_steps, 0, 0)
    return [sampler.sample(request) for _ in range(rounds)][-1].rollouts["team"]


def run_update(config, columns):
    """Return the updated weights (policies, parameters), and the first policy's metrics."""
    learner = PpoLearner(Team(config))
    metrics = learner.update(make_batch({"team": columns}, 64), timesteps={ENV_STEPS: 0, BATCH_STEPS: 64})
    labelled = label_learner_metrics(metrics, {"team": list(dict.fromkeys(config.policy_names))})
    prefix = f"uav/{config.policy_names[0]}/"
    return learner.stacks["team"].weights, {key.removeprefix(prefix): value for key, value in labelled.items()}


@pytest.mark.parametrize("valid_count", [0, 1, 7])
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_one_uavs_data_leaves_the_others_updates_unchanged(tiny, tmp_path, valid_count, memory):
    columns = sample_rollout(config := tiny.changed({"network.memory": memory, "ppo.sequence": 4}), tmp_path)
    valid, rewards = columns["valid"].clone(), columns["rewards"].clone()
    valid[valid_count:, 1] = valid[:, 1, 1:] = False
    rewards[:, 1] *= 1000
    before, after = (
        run_update(config, rollout)[0] for rollout in (columns, columns | {"valid": valid, "rewards": rewards})
    )
    assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [True, False, True]


@pytest.mark.parametrize(
    "network", [{"memory": "gru", "critic": "state"}, {"convolutions": "paper", "critic": "separate"}], ids=str
)
def test_stacked_update_equals_each_policys_own(tiny, tmp_path, network):
    changes = {f"network.{key}": value for key, value in network.items()}
    config = tiny.changed(changes | {"ppo.sequence": 4, "compute.precision": "float32"})
    columns, team = sample_rollout(config, tmp_path), Team(config)
    stacked = run_update(config, columns)[0]
    for index in range(3):
        alone = Team(config.changed({"scenario.uavs.starts": [config.scenario.uavs.starts[index]]}))
        alone.policy(0).load_state_dict(team.policy(index).state_dict())
        learner, rollout = (
            PpoLearner(alone),
            {name: column[:, index : index + 1].contiguous() for name, column in columns.items()},
        )
        learner.update(make_batch({"team": rollout}, 64), timesteps={ENV_STEPS: 0, BATCH_STEPS: 64})
        torch.testing.assert_close(learner.stacks["team"].weights[0], stacked[index], atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["quick", "forest", "swarm", "search", "follow"])
@pytest.mark.slow
def test_step_and_update_run_on_the_meta_device(name, tmp_path):
    """That device raises at any read of a value, and at any mixing with a tensor on the CPU."""
    changes = {"compute": {"worlds": 2, "overlap": False}, "ppo": {"batch": 4, "min_fragment": 2, "epochs": 1}}
    config = load_config({"extends": name} | changes).trial
    learner, sampler = PpoLearner(Team(config), "meta"), Sampler(config, Surroundings(tmp_path), 0, 2, 1, "meta")
    rollouts = sampler.collect(SampleRequest({"team": learner.stacks["team"].weights}, 4, 0, 0))
    metrics = learner.update(make_batch(rollouts, 4), timesteps={ENV_STEPS: 0, BATCH_STEPS: 4})
    assert all(tensor.is_meta for tensor in (*rollouts["team"].values(), *metrics["team"].values()))
    assert len(rollouts["team"]["valid"]) == 3


class IntermittentSimulator(EmbeddedSimulator):
    """Its last world is slow, and its first drops a command now and then."""

    reads = 0

    def read(self):
        reading, self.reads = super().read(), self.reads + 1
        reading.status[-1] = Status.BUSY if self.reads % 3 else Status.READY
        reading.lapsed = np.zeros_like(reading.contact)
        reading.lapsed[0] = self.reads % 5 == 0
        return reading


@pytest.mark.parametrize(
    "changes",
    [
        {"network.frames": 2},
        {"network.memory": "gru", "scenario.max_steps": 7, "ppo.sequence": 4},
        {"network.critic": "team", "network.shared": True, "network.memory": "gru"},
        {"network.critic": "state", "scenario.action": "discrete"},
        {"network.critic": "separate", "network.convolutions": "paper", "compute.precision": "float32"},
    ],
    ids=str,
)
def test_the_sampler_and_the_loss_agree_on_the_policy(tiny, tmp_path, changes, monkeypatch):
    monkeypatch.setattr("skysweep.agents.common.factories.make_simulator_factory", lambda *_: IntermittentSimulator)
    config = tiny.changed({"ppo.epochs": 1, "ppo.minibatch": 9999, "ppo.log_std": -0.7} | changes)
    columns = sample_rollout(config, tmp_path, 96, rounds=2)
    step_counts = columns["valid"].any(dim=3).any(dim=1).sum(dim=0)
    assert step_counts[-1] < step_counts[1] / 2 and step_counts[0] < step_counts[1]
    losses = run_update(config, columns)[1]
    advantages = compute_advantages(columns, config.ppo.gamma, config.ppo.gae_lambda)[:, 0][columns["valid"][:, 0]]
    assert losses["kl"] == pytest.approx(0, abs=1e-5) and losses["clip_fraction"] == 0
    assert losses["policy_loss"] == pytest.approx(0, abs=1e-4)  # ratios of 1 on normalised advantages
    assert losses["value_loss"] == pytest.approx(advantages.square().mean().item(), rel=1e-3)


def test_the_kl_is_measured_though_it_is_not_in_the_loss(tiny, tmp_path):
    config = tiny.changed({"ppo.kl_weight": 0, "ppo.lr": 0.03})
    losses = run_update(config, sample_rollout(config, tmp_path))[1]
    assert losses["kl"] > 1e-3 and 0 < losses["clip_fraction"] < 1 and -1 <= losses["explained_variance"] < 1


@pytest.mark.parametrize("discrete", [False, True])
def test_the_distributions_equal_rllibs(discrete):
    old, new = torch.randn(2, 50, 6, generator=torch.Generator().manual_seed(0))
    ours = [Categorical(row.log_softmax(1)) if discrete else Gaussian.from_parameters(row) for row in (old, new)]
    theirs = [(TorchCategorical if discrete else TorchDiagGaussian).from_logits(row) for row in (old, new)]
    actions = ours[0].sample(torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours[1].compute_log_prob(actions), theirs[1].logp(actions))
    torch.testing.assert_close(ours[1].compute_entropy(), theirs[1].entropy())
    torch.testing.assert_close(ours[1].compute_kl_from(ours[0]), theirs[0].kl(theirs[1]))


def test_loss_with_position_term_matches_hand_worked_numbers():
    """The ratios are 1.5 and 0.5, with advantages 2 and -1: clipped at 0.2, that is -(2.4 - 0.8) / 2."""
    distribution, actions = Gaussian(torch.zeros(1, 3, 1), torch.zeros(1, 1, 1)), torch.zeros(1, 3, 1)
    minibatch = {
        "actions": actions,
        "distribution": distribution.get_parameters(),
        "log_probs": distribution.compute_log_prob(actions) - torch.tensor([[1.5, 0.5, 9]]).log(),
        "advantages": torch.tensor([[2.0, -1, 9]]),
        "value_targets": torch.tensor([[1.0, 3, 9]]),
        "truth": torch.tensor([[[1.0, -2, 7], [0, 0, 7], [9, 9, 9]]]),
        "weights": torch.tensor([[0.5, 0.5, 0]]),
    }
    outputs = Outputs(distribution, torch.zeros(1, 3), torch.tensor([[[0.0, 0], [0.5, 0.5], [0, 0]]]))
    loss, _ = compute_ppo_loss(minibatch, outputs, PpoConfig(), None, position_weight=3)
    assert loss.item() == pytest.approx(-0.8 + 0.5 * (1 + 9) / 2 + 3 * (1.5 + 0.5) / 2)


def test_off_policy_correction_matches_hand_worked_numbers(tiny, tmp_path):
    """The current policy has mean 0, deviation 1 and value 0.5. The behaviour policy had mean 1 on the first axis."""
    changes = {"compute.overlap": True, "ppo.log_std": 0, "ppo.gamma": 0.5, "ppo.gae_lambda": 1, "network.shared": True}
    team = Team(config := tiny.changed(changes | {"scenario.sensors": ["clock"]}))
    for parameter in team.policy(0).parameters():
        parameter.data.zero_()
    team.policy(0).value.bias.data.fill_(0.5)
    columns = {name: column[:3, :, :1, :1].clone() for name, column in sample_rollout(config, tmp_path).items()}
    columns["actions"][:], columns["distribution"][:] = 0, torch.tensor([1.0, 0, 0, 0, 0, 0])
    columns["actions"][0, ..., 0], columns["actions"][1, ..., 0] = 1, -1
    columns["rewards"][:], columns["bootstraps"][:], columns["valid"][:2], columns["valid"][2] = 1, True, True, False
    learner = PpoLearner(team)
    corrected, _ = learner._add_targets(learner.stacks["team"], columns, 1, 0.0)
    # Each error is 1 + 0.5 * 0.5 - 0.5, so the advantages are 1.125 and 0.75. The weights are e^-0.5 and min(e^1.5, 2).
    assert corrected["value_targets"].flatten()[:2].tolist() == pytest.approx([1.625, 1.25])
    assert corrected["advantages"].flatten()[:2].tolist() == pytest.approx([0.5**0.5 * math.exp(-0.5), -(0.5**0.5) * 2])
    assert corrected["log_probs"].flatten()[:2].tolist() == pytest.approx([-0.5 - 1.5 * math.log(2 * math.pi)] * 2)


def test_large_value_errors_are_not_clipped_away(tiny, tmp_path):
    columns = sample_rollout(tiny, tmp_path)
    assert run_update(tiny, columns | {"values": columns["values"] + 100})[1]["value_loss"] > 5000


def test_a_nan_stops_the_update(tiny, tmp_path):
    columns = sample_rollout(tiny, tmp_path)
    with pytest.raises(FloatingPointError, match="loss of uav_0"):
        run_update(tiny, columns | {"values": columns["values"] * np.nan})


def test_a_time_out_bootstraps_from_its_final_observation(tiny, tmp_path):
    """The critic says twice the time, which is 0 at the start and 0.5 s at the end: -1 * 0.05 + 0.9 * 1 - 0."""
    rewards = {"step": -1, "progress": 0, "detour": 0, "crowding": 0}
    changes = {"scenario.max_steps": 1, "scenario.sensors": ["clock"], "reward": rewards, "ppo.gamma": 0.9}
    team = Team(config := tiny.changed(changes | {"network.hidden": [1]}))
    for policy in team.policies.values():
        for layer, weight in ((policy.trunk.dense[0], 1), (policy.value, 0.5)):  # the clock's scale is 0.25 s
            torch.nn.init.constant_(layer.weight, weight)
    columns = sample_rollout(config, tmp_path, 16, team)
    assert compute_advantages(columns, 0.9, 0.9)[columns["valid"]].tolist() == pytest.approx([0.85] * 24)


def test_stacked_frames_run_from_oldest_to_newest(tiny, tmp_path):
    config = tiny.changed({"network.frames": 3, "network.convolutions": "paper"})
    frames = sample_rollout(config, tmp_path, 16)["input/image"][:, 0, 0, 0]
    assert np.array_equal(frames[0, 0], frames[0, 2])
    assert np.array_equal(frames[3], frames[1:4, 2])
    assert not np.array_equal(frames[3, 0], frames[3, 2])
