import pytest

from skysweep.agents.trials import PpoTrial
from skysweep.core.errors import SkysweepError

# The only reward is for arriving, 40 m away, which exploration alone almost never does.
SPARSE = PpoTrial().changed(
    {
        "scenario": {
            "bounds": {"north": [-60, 60], "east": [-60, 60], "altitude": [0, 25]},
            "max_steps": 24,
            "mission": {"kind": "goal", "distance_m": 40, "arrival_m": 2},
            "sensors": {"goal": {"frame": "world"}, "velocity": {"frame": "world"}},
        },
        "reward": {"progress": 0, "proximity": 0},
        "network.hidden": [32],
        "ppo": {"batch": 2048, "minibatch": 512, "lr": 5e-3},
        "compute.worlds": 128,
        "evaluation": {"episodes": 100, "pictures": False},
        "stop.env_steps": 80_000,
    }
)
EASY_FIRST = {"start": {"scenario": {"mission": {"distance_m": 3}}}, "by": "success", "success_rate": 0.6, "levels": 6}


def train(trainer):
    progress = [trainer.step()]
    while not progress[-1].done:
        progress.append(trainer.step())
    return progress


@pytest.mark.slow
@pytest.mark.parametrize(("curriculum", "low", "high"), [(EASY_FIRST, 0.8, 1), (None, 0, 0.1)])
def test_sparse_task_is_learned_only_with_a_curriculum(curriculum, low, high, trainer_for, tmp_path):
    train(trainer := trainer_for(SPARSE.changed({"curriculum": curriculum})))
    assert low <= trainer.finish(tmp_path).metrics["eval/success_rate"] <= high


def test_scheduled_level_is_logged_and_restored(trainer_for, tmp_path):
    curriculum = {"start": {"reward.crash": 0, "scenario.max_steps": 4}, "levels": 3, "until": 0.5}
    config = SPARSE.changed({"curriculum": curriculum, "stop.env_steps": 8000})
    middle = config.get_level_config(1)
    assert (middle.reward.crash, middle.scenario.max_steps, config.scenario.max_steps) == (-10, 14, 24)
    first, second = trainer_for(config), trainer_for(config)
    assert [first.step().metrics["train/curriculum_level"] for _ in range(2)] == [0, 0]
    first.save(tmp_path)
    second.load(tmp_path)
    assert [progress.metrics["train/curriculum_level"] for progress in train(second)][:2] == [1, 2]


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"scenario.mission.distanse_m": 3}, "key of a numeric field, got 'scenario.mission.distanse_m'"),
        ({"ppo.lr": 1}, "under `scenario` or `reward`"),
        ({"scenario.mission.uavs": 2}, "same UAVs"),
        ({"scenario.mission.kind": 2}, "expected numbers"),
    ],
)
def test_invalid_curriculum_is_refused(start, message):
    with pytest.raises(SkysweepError, match=message):
        SPARSE.changed({"curriculum": {"start": start}})
