from contextlib import closing

import numpy as np
import pytest

from skysweep.agents.policies.policy_runner import TeamRunner
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.core.errors import SkysweepError
from skysweep.envs import parallel_env, vector_env
from skysweep.envs.sensors.sensor_set import EnvObservation
from skysweep.envs.task.batched_env import Task, TaskConfig

NETWORK = {"channels": [2, 2, 4], "hidden": [8], "frames": 3, "memory": "gru"}


def make_team(scenario, **network):
    team = Team(PpoTrial(scenario=scenario, network=NETWORK | network).changed({"scenario.max_steps": 4}))
    for policy in team.policies.values():
        policy.mean.weight.data *= 100
    return team


def test_a_team_handed_observations_acts_as_it_does_in_an_evaluation():
    team, compared = make_team("three-gaps"), 0
    with closing(Task(TaskConfig(team.config.scenario), 2)) as task:
        runner = TeamRunner(team, 2)
        for seed in (0, 2):
            task.begin(0, seed), task.begin(1, seed + 1)
            step = task.step()
            while step.acting.all():
                seen = {f"uav_{i}": {k: v[:, i] for k, v in step.observation.items()} for i in range(3)}
                actions, expected = team.act(seen, first=step.started), runner.act(step)["team"]
                np.testing.assert_allclose(np.stack(list(actions.values()), axis=1), expected, atol=1e-5)
                step, compared = task.step(expected), compared + 1
    assert compared == 8


def test_every_form_of_a_call_gives_the_same_action_until_memory_sets_in():
    team = make_team("three-gaps")
    with closing(parallel_env(team.config.scenario)) as env:
        observations = env.reset(seed=0)[0]
        actions, seen = team.act(observations), dict(observations["uav_1"])
        assert all(env.action_space(uav).contains(actions[uav]) for uav in env.agents)
    assert not np.allclose(team.act("uav_1", seen), actions["uav_1"])
    calls = [lambda: team.act("uav_1", seen), lambda: team.act(1, seen)]
    for call in calls:
        team.forget()
        np.testing.assert_array_equal(call(), actions["uav_1"])
    assert team.act({}) == {}


def test_first_observation_of_an_episode_resets_the_state():
    team, observation = make_team("three-gaps"), {"image": np.full((1, 84, 84), 9), "box": np.full(5, 0.2)}
    first, second = team.act(0, observation), team.act(0, observation)
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(team.act(0, EnvObservation.from_mapping(observation, first=True)), first)


def test_a_lone_uav_needs_no_name_and_only_the_marked_flights_begin_again():
    team = make_team("forest")
    with closing(vector_env(team.config.scenario, 2)) as env:
        seen = dict(env.reset(seed=0)[0])
    first, second = team.act(seen), team.act(seen, first=[True, False])
    assert np.array_equal(second[0], first[0]) and not np.allclose(second[1], first[1])
    with pytest.raises(SkysweepError, match="call forget"):
        team.act({sensor: values[0] for sensor, values in seen.items()})


def test_mistakes_in_a_call_are_named():
    team, seen = make_team("three-gaps"), {"image": np.zeros((1, 84, 84)), "box": np.zeros(5)}
    invalid_inputs = {
        "has uav_0 to uav_2": ("uav_3", seen),
        "-1 is no UAV": (-1, seen),
        "lacks `box`": (0, {"image": seen["image"]}),
        r"`image` has the shape \(84, 84\)": (0, seen | {"image": np.zeros((84, 84))}),
        "then one mapping with the keys image, box": (0, seen["image"], seen["box"]),
        "name one": (seen,),
    }
    for message, arguments in invalid_inputs.items():
        with pytest.raises(SkysweepError, match=message):
            team.act(*arguments)
    assert make_team("three-gaps", shared=True).act("uav_7", seen).shape == (3,)
