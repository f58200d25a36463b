import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import NumpyToTorch

from skysweep.core.errors import SkysweepError
from skysweep.envs import gym_env, vector_env
from skysweep.envs.scene.scenario import load_scenario

FORWARD = np.tile(np.float32([1, 0, 0, 0]), (4, 1))


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("forest").changed({"max_steps": 2, "sensors": ["goal", "velocity"]})


@pytest.mark.parametrize("device", [None, pytest.param("cpu", marks=pytest.mark.slow)])
def test_finished_env_resets_in_the_next_step(scenario, device):
    env = vector_env(scenario, 4, device=device)
    first, _ = env.reset(seed=0)
    observations, rewards, terminated, truncated, infos = zip(*[env.step(FORWARD) for _ in range(4)], strict=True)
    assert [bool(mask.all()) for mask in truncated] == [False, True, False, False] and not terminated[1].any()
    assert {env.outcome_names[index] for index in infos[1]["outcome_index"]} == {"timeout"}
    assert rewards[1].any() and not rewards[2].any() and not observations[2]["velocity"].any()
    assert isinstance(rewards[0], torch.Tensor) == isinstance(first["goal"], torch.Tensor) == bool(device)
    assert (env.reset(seed=0)[0]["goal"] == first["goal"]).all()
    assert (env.reset(seed=1)[0]["goal"] != first["goal"]).any()


def test_each_env_equals_a_single_env_with_its_seed(scenario):
    expected = [gym_env(scenario).reset(seed=seed)[0]["goal"] for seed in (5, 6, 7, 8)]
    env = vector_env(scenario, 4)
    np.testing.assert_array_equal(env.reset(seed=5)[0]["goal"], expected)
    np.testing.assert_array_equal(env.reset(seed=[8, 7, 6, 5])[0]["goal"], expected[::-1])


@pytest.mark.parametrize("step_count", [1, 2])
def test_reset_mask_leaves_other_envs_as_they_were(scenario, step_count):
    env, reference = vector_env(scenario, 4), vector_env(scenario, 4)
    for instance in (env, reference):
        instance.reset(seed=0)
        before = [instance.step(FORWARD)[0] for _ in range(step_count)][-1]
    after, _ = env.reset(options={"reset_mask": np.arange(4) == 0})
    assert (after["velocity"] != before["velocity"]).any(axis=1).tolist() == [True, False, False, False]
    for _ in range(3):
        np.testing.assert_array_equal(env.step(FORWARD)[1][1:], reference.step(FORWARD)[1][1:])


def test_torch_wrapper_converts_arrays_and_keeps_outcome_names(scenario):
    env = NumpyToTorch(vector_env(scenario, 4))
    env.reset(seed=0)
    observation, *_, infos = [env.step(torch.from_numpy(FORWARD)) for _ in range(2)][-1]
    assert isinstance(observation["goal"], torch.Tensor) and infos["outcome"].tolist() == ["timeout"] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: env.step(FORWARD[:, :1]), r"actions: expected the shape \(4, 4\), got \(4, 1\)"),
        (lambda env: env.step(FORWARD[0]), "actions: expected the shape"),
        (lambda env: env.reset(seed=[1, 2]), "seed: expected an integer or a list of 4"),
        (lambda env: env.reset(options={"reset_mask": [0, 1]}), "reset_mask: expected 4 booleans"),
    ],
)
def test_invalid_argument_is_rejected(scenario, call, message):
    env = vector_env(scenario, 4)
    env.reset(seed=0)
    with pytest.raises(SkysweepError, match=message):
        call(env)
