"""Small tasks that are learned in seconds, each of which needs one part of the learner."""

import numpy as np
import pytest

from skysweep.agents.trials import PpoTrial
from skysweep.envs.geometry.primitives import solid
from skysweep.envs.missions import Mission, ending, furnish, reward
from skysweep.envs.sensors import Sensor, Spec


class SideChoiceMission(Mission):
    """A UAV must go to the side on which a pillar stands. It counts as there once it is 2 m across."""

    def draw(self, site, rng):
        place = np.array([10, rng.choice([-6, 6]), 6])
        pillar = solid("box", place, (2, 3, 12), "#202020")
        return furnish(site, rng, np.array(site.uavs.starts), goals=place[None], solids=pillar[None])

    def compute_lateral_progress(self, state):
        return state.position[..., 1] * np.sign(state.goals[..., 1])

    @ending(success=True)
    def arrived(self, state):
        return self.compute_lateral_progress(state) > 2

    @ending()
    def wrong_side(self, state):
        return self.compute_lateral_progress(state) < -2

    @reward(2)
    def progress(self, state):
        return (state.position - state.position_before)[..., 1] * np.sign(state.goals[..., 1])


class Delayed(SideChoiceMission):
    """Only the direction of its fourth command counts, and until then the UAV stays put."""

    def compute_choice_sign(self, state):
        return (state.steps == 4) * np.sign(state.action[..., 1] * state.goals[..., 1])

    @ending(success=True)
    def arrived(self, state):
        return self.compute_choice_sign(state) > 0

    @ending()
    def wrong_side(self, state):
        return self.compute_choice_sign(state) < 0

    def progress(self, state):
        """No longer a term."""


class DelayedChoiceMission(Sensor):
    """The goal's side, at the first step alone."""

    def spec(self, site):
        return Spec((1,))

    def observe(self, raw, own):
        return (np.sign(own.goal[:, 1]) * (own.time_s == 0))[:, None]


@pytest.fixture
def train_and_evaluate(trainer_for, tmp_path):
    def train(config):
        trainer = trainer_for(config.changed({"evaluation.episodes": 60, "evaluation.pictures": False}))
        while not trainer.step().done:
            pass
        return trainer.finish(tmp_path).metrics["eval/success_rate"]

    return train


def make_config(steps, network=(), **scenario):
    bounds = {"north": [-30, 30], "east": [-30, 30], "altitude": [0, 25]}
    defaults = {"bounds": bounds, "uavs": {"starts": [[0, 0, 6]]}, "max_steps": 8, "mission": SideChoiceMission()}
    ppo = {"batch": 512, "minibatch": 128, "lr": 3e-3}
    network = {"hidden": [32], "channels": [8, 8, 16], **dict(network)}
    return PpoTrial(scenario=defaults | scenario, network=network, ppo=ppo, stop={"env_steps": steps})


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    """A config names its parts by module, and a test file is not on the import path."""
    monkeypatch.setattr("skysweep.core.components.import_named", lambda name: globals()[name.partition(":")[2]])


@pytest.mark.slow
def test_from_pixels(train_and_evaluate):
    assert train_and_evaluate(make_config(5000, sensors={"grey": {"width": 28, "height": 28}})) > 0.9


def test_with_discrete_actions_while_the_next_batch_is_flown(train_and_evaluate):
    action = {"kind": "discrete", "moves": [[0, -1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]}
    assert (
        train_and_evaluate(make_config(4000, sensors=["lidar"], action=action).changed({"compute.overlap": True})) > 0.9
    )


@pytest.mark.parametrize(("memory", "low", "high"), [("gru", 0.95, 1), ("none", 0, 0.7)])
@pytest.mark.slow
def test_a_task_that_only_memory_can_solve(train_and_evaluate, memory, low, high):
    slow = {"starts": [[0, 0, 6]], "max_speed_mps": [0.01, 0.01, 0.01]}
    config = make_config(
        8000, {"memory": memory}, mission=Delayed(), sensors={"glimpse": DelayedChoiceMission()}, uavs=slow
    )
    assert low <= train_and_evaluate(config) <= high


@pytest.mark.slow
def test_as_a_team_of_independent_policies_with_a_central_critic(train_and_evaluate):
    mission = {"kind": "goal", "uavs": 3, "distance_m": 16, "arrival_m": 4}
    config = make_config(12000, {"critic": "team"}, uavs={}, mission=mission, max_steps=20, sensors=["goal", "radio"])
    assert train_and_evaluate(config.changed({"reward.step": -0.5})) > 0.7
