import numpy as np
import pytest
import torch

from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.core.errors import SkysweepError
from skysweep.envs.task.batched_env import Task

GROUPS = {
    "scouts": {"count": 2, "policy": "shared", "max_speed_mps": [2, 2, 1], "reward": {"progress": 0}},
    "carrier": {"sensors": ["lidar", "goal"], "action": "discrete", "network": {"memory": "gru", "critic": "team"}},
}
CONFIG = PpoTrial().changed(
    {
        "scenario": {
            "bounds": {"north": [-60, 60], "east": [-60, 60], "altitude": [0, 25]},
            "max_steps": 6,
            "mission": {"kind": "goal"},
            "sensors": {"goal": {"frame": "world"}},
            "groups": GROUPS,
        },
        "network.hidden": [16],
        "ppo": {"batch": 64, "minibatch": 32},
        "compute.worlds": 4,
        "evaluation": {"episodes": 4, "pictures": False},
    }
)


def test_each_group_has_its_own_sensors_action_limits_and_rewards():
    task = Task(CONFIG.get_task_config(), 1)
    task.begin(0, 0)
    task.step()
    for _ in range(5):
        step = task.step({"scouts": np.array([[[1.0, 0, 0]] * 2]), "carrier": np.zeros((1, 1), int)})
    assert {name: array.shape[1:] for name, array in step.observations["carrier"].items()} == {
        "lidar": (1, 36),
        "goal": (1, 4),
    }
    assert task.state.velocity[0, :, 0] == pytest.approx([2, 2, 5], rel=0.15)
    assert (step.reward[0] != 0).tolist() == [False, False, True]


@pytest.mark.parametrize("arrays", ["auto", "torch"])
def test_groups_train_with_their_own_networks_and_report_their_own_success(arrays, trainer_for, tmp_path):
    trainer = trainer_for(CONFIG.changed({"compute.arrays": arrays}))
    metrics = trainer.step().metrics
    assert {"uav/scouts/kl", "uav/uav_2/kl", "train/group/carrier/success_rate"} <= metrics.keys()
    assert list(trainer.finish(tmp_path).report["evaluation"]["groups"]) == ["scouts", "carrier"]
    assert [policy.memory_width for policy in Team.load(tmp_path / "model").policies.values()] == [0, 16]


def test_frozen_group_keeps_its_runs_weights(trainer_for, tmp_path):
    (source := Team(CONFIG.changed({"seed": 5}))).save(tmp_path / "source")
    config = CONFIG.changed(
        {"scenario.groups.scouts.policy": "run:first", "scenario.groups.scouts.network.shared": True}
    )
    trainer = trainer_for(config, inputs={"first": tmp_path / "source"})
    assert config.inputs() == ["first"] and "uav/scouts/kl" not in trainer.step().metrics
    trainer.save(tmp_path / "checkpoint")
    stored = Team.load(tmp_path / "checkpoint")
    assert torch.equal(stored.stack_weights(stored.groups[0]), source.stack_weights(source.groups[0]))


def test_sequence_length_is_effective_if_any_group_has_memory():
    assert CONFIG.get_effective_settings()["ppo"]["sequence"] == CONFIG.ppo.sequence
    without_memory = CONFIG.changed({"scenario.groups.carrier.network.memory": "none"})
    assert without_memory.get_effective_settings()["ppo"]["sequence"] is None


def test_counts_must_match_the_starts():
    with pytest.raises(SkysweepError, match="add up to 1 UAVs, got 3"):
        CONFIG.changed({"scenario.uavs.starts": [[0, 0, 6]], "scenario.mission.goals": [[9, 0, 6]]})
