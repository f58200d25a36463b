from contextlib import closing

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from skysweep.agents.policies.team import Team
from skysweep.agents.ppo.sampler import SampleRequest
from skysweep.agents.ppo.self_play import OpponentPool, SelfPlaySamplers
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.core.errors import SkysweepError

SHORT = ["scenario.max_steps=6", "compute.worlds=6", "compute.threads=1", "ppo.batch=96", "stop.env_steps=480"]
SHORT += [
    "self_play.snapshots=4",
    "self_play.reference_episodes=2",
    "evaluation.episodes=2",
    "evaluation.pictures=false",
]


def test_hard_snapshots_are_chosen_most_often():
    pool, rng = OpponentPool(), np.random.default_rng(0)
    for _ in range(3):
        pool.add_snapshot({"evader": torch.zeros(1, 2)})
    pool.win_rates["evader"][:] = torch.tensor([1, 0.5, 0])
    fractions = np.bincount([pool.choose_snapshot("evader", rng) for _ in range(2000)]) / 2000
    assert fractions == pytest.approx(np.array([0.02, 0.27, 1.02]) / 1.31, abs=0.03)


@pytest.mark.slow
def test_pool_is_stored_and_resumed_and_progress_is_measured_against_scripts(trainer_for, tmp_path):
    config = load_config("pursuit-evasion", SHORT).trial
    first, second = trainer_for(config), trainer_for(config)
    metrics = [first.step().metrics for _ in range(4)][-1]
    assert (
        metrics["train/group/evader/reference_success_rate"] == 1
        and metrics["train/group/evader/pool_success_rate"] > 0
    )
    first.save(tmp_path / "first")
    second.load(tmp_path / "first")
    second.save(tmp_path / "second")
    stored, resumed = (load_file(tmp_path / name / "opponents.safetensors") for name in ("first", "second"))
    assert len(stored["weights/evader"]) == 3 and not torch.equal(*stored["weights/evader"][:2])
    assert all(torch.equal(tensor, resumed[key]) for key, tensor in stored.items())
    assert second.finish(tmp_path).metrics["eval/group/pursuers/reference_success_rate"] == 0


def test_each_group_trains_against_the_present_weights_the_pool_and_the_script(tmp_path):
    config = load_config("pursuit-evasion", SHORT).trial
    team = Team(config)
    request = SampleRequest({group.name: team.stack_weights(group) for group in team.groups}, 96, 0, 0)
    with closing(SelfPlaySamplers(config, Surroundings(tmp_path))) as samplers:
        fragments = samplers.start(request)()
    assert [list(part.rollouts) for part in fragments] == [
        ["pursuers", "evader"],
        *[["pursuers"]] * 2,
        *[["evader"]] * 2,
    ]
    assert [bool(part.episode_sums) for part in fragments] == [True, False, False, False, False]


@pytest.mark.parametrize(("snapshots", "sampler_count"), [(4, 5), (0, 3)])
def test_each_sampler_needs_one_environment(snapshots, sampler_count):
    load_config("pursuit-evasion", [f"self_play.snapshots={snapshots}", f"compute.worlds={sampler_count}"])
    with pytest.raises(SkysweepError, match=f"at least {sampler_count} worlds"):
        load_config("pursuit-evasion", [f"self_play.snapshots={snapshots}", f"compute.worlds={sampler_count - 1}"])


@pytest.mark.parametrize("key", ["references", "scripts"])
def test_script_must_fit_its_group(key):
    with pytest.raises(SkysweepError, match="intercept needs"):
        load_config("pursuit-evasion", [f"self_play.{key}.evader=intercept"])
