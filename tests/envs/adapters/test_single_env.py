import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from skysweep.agents.config.ppo import FfPpoConfig
from skysweep.core.errors import SkysweepError
from skysweep.envs import gym_env, parallel_env
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS, load_scenario


def test_pettingzoo_api_and_seed_tests_pass():
    parallel_api_test(parallel_env(), num_cycles=400)
    parallel_seed_test(parallel_env)


def test_gymnasium_env_checker_passes():
    check_env(
        gymnasium.make("skysweep.envs.adapters.single_env:skysweep/Mission-v0", render_mode="rgb_array").unwrapped
    )


def test_render_before_reset_raises_reset_needed():
    with pytest.raises(gymnasium.error.ResetNeeded):
        parallel_env(render_mode="rgb_array").render()


def test_timeout_truncates_and_crash_terminates(three_gaps):
    env = parallel_env(three_gaps.changed({"max_steps": 30}))
    env.reset(seed=0)
    actions, endings = {"uav_0": [0, -1, 0], "uav_1": [0, 0, 0], "uav_2": [0, 0, 0]}, {}
    while env.agents:
        _, _, terminated, truncated, infos = env.step(actions)
        endings |= {name: (terminated[name], truncated[name], info["outcome"]) for name, info in infos.items() if info}
    assert endings["uav_0"] == (True, False, "bounds")
    assert endings["uav_1"] == (False, True, "timeout")


def test_observations_outlive_the_next_step():
    env = gym_env(uav=2)
    first, _ = env.reset(seed=0)
    first_image = first["image"].copy()
    second, *_ = env.step(np.ones(3))
    assert np.array_equal(first["image"], first_image)
    assert not np.array_equal(second["image"], first_image)


@pytest.mark.parametrize("action", ["velocity", "discrete"])
def test_env_checker_passes_for_each_action_kind(action):
    check_env(gym_env(load_scenario("forest").changed({"action": action})), skip_render_check=True)


def test_env_accepts_config_options_and_pickles():
    env = parallel_env(detector="calibrated", reward={"step": -7, "progress": 0, "detour": 0}, render_mode="rgb_array")
    env = pickle.loads(pickle.dumps(copy.deepcopy(env)))
    env.reset(seed=0)
    assert set(env.step(dict.fromkeys(env.agents, np.zeros(3)))[1].values()) == {-7}
    assert env.state() in env.state_space and env.render().shape == (480, 640, 3)
    with pytest.raises(SkysweepError, match="did you mean 'step'"):
        parallel_env(reward={"stop": 1})
    with pytest.raises(SkysweepError, match="'mujco' is unknown; use embedded, airsim, mujoco"):
        parallel_env(simulator="mujco")


def test_keep_agents_pads_finished_agent_with_zeros(three_gaps):
    env = parallel_env(three_gaps.changed({"max_steps": 30}), keep_agents=True)
    env.reset(seed=0)
    steps = [env.step({"uav_0": [0, -1, 0], "uav_1": [0, 0, 0], "uav_2": [0, 0, 0]}) for _ in range(30)]
    observations, rewards, terminated, truncated, _ = steps[-1]
    assert not observations["uav_0"]["image"].any() and rewards["uav_0"] == 0 and not any(steps[-2][2].values())
    assert terminated["uav_0"] and truncated["uav_1"] and not env.agents


@pytest.mark.parametrize(
    ("kind", "action"),
    [
        *[("velocity", action) for action in (1.0, [1.0], [0, 0, 0], [[0, 0, 0, 0]], [0, np.nan, 0, 0], None, "left")],
        *[("discrete", action) for action in (9, -1, 1.5, [1])],
    ],
)
def test_invalid_action_is_rejected_and_the_episode_continues(kind, action):
    scenario = load_scenario("forest")
    env = gym_env(scenario if kind == "velocity" else scenario.changed({"action": kind}))
    env.reset(seed=0)
    with pytest.raises(SkysweepError, match=r"^action of uav_0: expected"):
        env.step(action)
    assert env.step(env.action_space.sample())[0] in env.observation_space


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    sorted(set(SHIPPED_SCENARIOS.glob("*.yaml"))),
    ids=lambda path: path.stem,
)
def test_every_shipped_scenario_opens(path):
    scenario = load_scenario(path)
    if scenario.groups:
        parallel_api_test(parallel_env(scenario), num_cycles=3)
        return
    env = gym_env(scenario.changed({"mission.errands.apart_m": [50, 120]}) if path.stem == "city" else scenario)
    assert env.reset(seed=0)[0] in env.observation_space
    assert env.step(env.action_space.sample())[0] in env.observation_space


def test_default_rewards_are_those_of_training():
    def collect_rewards(**options):
        env = parallel_env("three-gaps", **options)
        env.reset(seed=0)
        return env.step(dict.fromkeys(env.agents, np.ones(3)))[1]

    assert (
        collect_rewards()
        == collect_rewards(reward=FfPpoConfig().get_task_config().reward)
        != collect_rewards(reward={"step": 0})
    )


def test_seed_determines_the_calibrated_detector():
    env = gym_env(load_scenario("open-field").changed({"target.centre": [25, 0, 5]}), detector="calibrated")

    def collect_boxes():
        env.reset(seed=3)
        return np.array([env.step(np.float32([1, 0, 0]))[0]["box"] for _ in range(4)])

    boxes = collect_boxes()
    assert boxes.any() and np.array_equal(boxes, collect_boxes())


def test_each_agent_has_the_spaces_of_its_group():
    groups = {"scout": {"count": 1, "sensors": ["goal"], "action": "discrete"}, "rest": {"count": 2}}
    env = parallel_env(load_scenario("forest").changed({"mission.uavs": 3, "groups": groups}))
    assert env.group_map == {"scout": ["uav_0"], "rest": ["uav_1", "uav_2"]}
    assert list(env.observation_space("uav_0")) == ["goal"] and "depth" in env.observation_space("uav_2").spaces
    assert (env.action_space("uav_0").shape, env.action_space("uav_1").shape) == ((), (4,))
    parallel_api_test(env, num_cycles=20)
