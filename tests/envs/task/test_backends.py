import numpy as np
import pytest
import torch

from skysweep.envs.missions import Goal, Reward
from skysweep.envs.rewards import RewardWeights
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.sensors.radio import RadioSensor
from skysweep.envs.task.batched_env import Task, TaskConfig
from skysweep.envs.task.episode_statistics import ENDED


def run_steps(config, device, step_count=12, env_count=3):
    task, rng, steps = Task(config, env_count, device=device), np.random.default_rng(0), []
    task.enable_auto_reset((7,), 64)
    task.step()
    for _ in range(step_count):
        actions = rng.uniform(-1, 1, (*task.shape, *task.action_spec.shape)).astype(np.float32)
        step = task.step(torch.from_numpy(actions) if device else actions)
        vectors = {name: array for name, array in step.observation.items() if array.ndim < 5}
        steps.append({name: np.array(array.tolist()) for name, array in {"reward": step.reward, **vectors}.items()})
    return task, steps


@pytest.mark.parametrize("name", ["three-gaps", "forest", "search", "follow", "swarm"])
def test_torch_backend_matches_numpy(name):
    changes = {"sensors.radio.loss": 0, "mission.uavs": 4} if name == "swarm" else {}
    scenario = load_scenario(name).changed(changes | {"max_steps": 8})
    weights = RewardWeights(**dict.fromkeys(scenario.mission.rewards(), 1))
    (_, expected), (task, actual) = (run_steps(TaskConfig(scenario, weights), device) for device in (None, "cpu"))
    assert task.is_capturable and task.pop_episode_sums()[ENDED].sum() >= 3
    for expected_step, actual_step in zip(expected, actual, strict=True):
        for key, values in expected_step.items():
            np.testing.assert_allclose(actual_step[key], values, atol=5e-3, err_msg=key)


def test_pool_reset_equals_begin_with_the_same_seed():
    config = TaskConfig(load_scenario("follow"))
    pooled, direct = Task(config, 2), Task(config, 2)
    pooled.enable_auto_reset((7,), 4)
    for index in range(2):
        direct.begin(index, (7, index + 1))
    for actions in [None, *np.random.default_rng(0).uniform(-1, 1, (5, 2, 1, 4))]:
        steps = pooled.step(actions), direct.step(actions)
        np.testing.assert_array_equal(*(step.observation["depth"] for step in steps))
        np.testing.assert_array_equal(*(step.reward for step in steps))


def test_refresh_replaces_used_layouts_and_reports_reuse():
    task, starts = Task(TaskConfig(load_scenario("forest").changed({"max_steps": 1})), 4), set()
    task.enable_auto_reset((0,), 4)
    for index in range(20):
        step = task.step(np.zeros((4, 1, 4)) if index else None)
        starts |= set(task.position[step.started, 0, 0].tolist())
        reuse = task.refresh_layouts(2)
    assert len(starts) == 4 + 9 * 2 and reuse == pytest.approx(40 / 24)


class Northing(Reward):
    def __call__(self, state):
        assert isinstance(state.position, np.ndarray)
        return state.position[..., 0] + state.clearance(5)


class Counting(Goal):
    def memory(self, site):
        return {"count": np.zeros(1)}

    def begin(self, state, world, layout, rng):
        state.memory["count"][world] = state.distance[world]

    def update(self, state):
        state.memory["count"] += state.moved

    def figures(self, state, world):
        return {"count": state.memory["count"][world]}


def test_numpy_components_run_on_a_host_copy_and_are_named_once(caplog):
    scenario = load_scenario("forest").changed({"max_steps": 5})
    config = TaskConfig(scenario.model_copy(update={"mission": Counting()}), RewardWeights(north=Northing()))
    (_, expected), (task, actual) = (run_steps(config, device) for device in (None, "cpu"))
    np.testing.assert_allclose([step["reward"] for step in actual], [step["reward"] for step in expected], atol=5e-3)
    total, count = task.pop_episode_sums()["figure/count"].sum(axis=0)
    assert total / count == pytest.approx(50 + 5, abs=1e-3) and not task.is_capturable
    assert sorted(record.args[0] for record in caplog.records) == ["reward.north", "the mission Counting"]


class CustomRadio(RadioSensor):
    pass


def test_custom_radio_carries_observations_on_the_torch_backend():
    scenario = load_scenario("swarm").changed({"mission.uavs": 4})
    sensors = scenario.sensors | {"radio": CustomRadio(carries="goal")}
    config = TaskConfig(scenario.model_copy(update={"sensors": sensors}))
    (_, [expected]), (_, [actual]) = (run_steps(config, device, step_count=1) for device in (None, "cpu"))
    assert expected["radio"][..., 8:].any()
    np.testing.assert_allclose(actual["radio"][..., 8:].sum(axis=2), expected["radio"][..., 8:].sum(axis=2), atol=5e-3)
