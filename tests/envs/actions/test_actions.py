from types import SimpleNamespace

import numpy as np
import pytest

from skysweep.core.arrays import Backend, to_numpy
from skysweep.core.errors import SkysweepError
from skysweep.envs.actions import ACTIONS, Action, Command, ControlMode, VelocityAction
from skysweep.envs.config.control_mode import require_control_mode
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.sensors import Spec
from skysweep.envs.task.batched_env import Task, TaskConfig

FOREST = load_scenario("forest").changed({"scatter": []})


class VelocityIncrement(Action):
    def spec(self):
        return Spec((3,), low=-1, high=1)

    def compute_command(self, action, own, site):
        return Command(own.velocity + action)


def make_own_state(count, backend=Backend()):  # noqa: B008
    position = np.column_stack([np.zeros((count, 2)), np.linspace(6, 12, count)])
    return SimpleNamespace(position=backend.from_numpy(position), yaw=backend.from_numpy(np.linspace(0, 3, count)))


def run_constant_action(scenario, action, step_count):
    task = Task(TaskConfig(scenario), 1)
    task.begin(0, 0)
    task.step()
    for _ in range(step_count):
        task.step(np.array([[action]], float))
    return task.state


@pytest.mark.parametrize("kind", ACTIONS)
def test_action_gives_the_same_setpoint_on_tensors(kind):
    action, rng = ACTIONS[kind](), np.random.default_rng(0)
    spec = action.spec()
    values = rng.integers(spec.choices, size=20) if spec.choices else rng.uniform(-1, 1, (20, *spec.shape))
    expected, actual, _ = (
        action.make_command(backend.from_numpy(values), make_own_state(20, backend), FOREST).to_setpoint()
        for backend in map(Backend, (None, "cpu", "meta"))
    )
    assert to_numpy(actual) == pytest.approx(expected, abs=1e-5, nan_ok=True)


@pytest.mark.parametrize("kind", ["attitude", "body_rate", "motor"])
@pytest.mark.parametrize("vehicle", ["airsim", "crazyflie"])
def test_zero_action_hovers_and_full_action_gives_full_thrust(kind, vehicle):
    scenario = FOREST.changed({"action": kind, "vehicle": vehicle})
    assert run_constant_action(scenario, (0, 0, 0, 0), 8).velocity == pytest.approx(np.zeros((1, 1, 3)), abs=1e-6)
    command = scenario.action.make_command(np.array([[-1.0] * 4, [1] * 4]), make_own_state(2), scenario)
    assert command.setpoint[:, 3] == pytest.approx([0, 1])


def test_level_speed_limit_applies_to_diagonals():
    values, own = np.array([[1.0, 1, 0], [0.3, 0.4, 0]]), make_own_state(2)
    velocity = VelocityAction(limit_level_speed=True).make_command(values, own, FOREST).velocity
    assert np.hypot(*velocity[:, :2].T) == pytest.approx([5, 2.5])


def test_user_action_reads_its_own_velocity():
    scenario = FOREST.model_copy(update={"action": VelocityIncrement()})
    assert run_constant_action(scenario, (1, 0, 0), 16).velocity[0, 0, 0] > 3


def test_unsupported_level_is_refused_by_name():
    with pytest.raises(SkysweepError, match="does not support body_rate commands; expected one of velocity"):
        require_control_mode(object(), ControlMode.BODY_RATE)
    with pytest.raises(SkysweepError, match="'airsim-fit' does not support motor"):
        FOREST.changed({"action": "motor", "vehicle": "airsim-fit"})
    with pytest.raises(SkysweepError, match="rotor count 4, got 6"):
        FOREST.changed({"action": {"kind": "motor", "rotors": 6}})
