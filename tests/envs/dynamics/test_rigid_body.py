"""The rigid body against MuJoCo's, on the same motor commands."""

import numpy as np
import pytest

from skysweep.envs.config.control_mode import ControlMode
from skysweep.envs.config.vehicle_config import load_vehicle
from skysweep.envs.dynamics.fleet import Fleet
from skysweep.envs.layouts.layout import Layout

mujoco = pytest.importorskip("mujoco")
STEP_S, MUJOCO_STEP_S = 0.02, 0.0005


def fly_in_mujoco(vehicle, commands):
    """Return the positions after each command. MuJoCo's axes are north, west and up, and it filters each motor."""
    sites = "".join(f'<site name="r{i}" pos="{one.at[0]} {-one.at[1]} 0"/>' for i, one in enumerate(vehicle.rotors))
    motors = "".join(
        f'<general site="r{i}" gear="0 0 1 0 0 {vehicle.torque_per_thrust_m * (1 if one.clockwise else -1)}" '
        f'dyntype="filter" dynprm="{vehicle.motor_lag_s}" gainprm="{vehicle.max_thrust_n}"/>'
        for i, one in enumerate(vehicle.rotors)
    )
    inertial = (
        f'<inertial pos="0 0 0" mass="{vehicle.mass_kg}" diaginertia="{" ".join(map(str, vehicle.inertia_kgm2))}"/>'
    )
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="{MUJOCO_STEP_S}" integrator="RK4"/>'
        f"<worldbody><body><freejoint/>{inertial}{sites}</body></worldbody><actuator>{motors}</actuator></mujoco>"
    )
    data, positions = mujoco.MjData(model), []
    data.act[:] = vehicle.hover_thrust
    for data.ctrl[:] in commands:
        mujoco.mj_step(model, data, round(STEP_S / MUJOCO_STEP_S))
        positions.append(data.qpos[:3] * (1, -1, 1))
    return np.array(positions)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "differential"), [("racer", 0.03), ("airsim", 0.1), ("crazyflie", 0.03)])
def test_position_agrees_with_mujoco_within_1_mm_over_2_s_of_tumbling(name, differential, seed):
    linear_rotors = {"thrust_expo": 0, "min_thrust_n": 0, "linear_drag": (0, 0, 0), "quadratic_drag": (0, 0, 0)}
    vehicle, rng = load_vehicle(name).changed(linear_rotors), np.random.default_rng(seed)
    commands = (rng.uniform(0.2, 0.9, (20, 1)) + rng.uniform(-1, 1, (20, 4)) * differential).repeat(5, axis=0)
    fleet, states = Fleet(1, 1, STEP_S, [vehicle]), []
    fleet.reset(0, Layout(np.zeros((1, 3)), np.zeros((0, 0)), np.zeros(3)))
    for command in commands:
        fleet.control([ControlMode.MOTOR], command[None, None], np.ones((1, 1), bool))
        states.append(fleet.state[0, 0].copy())
    states = np.array(states)
    assert abs(states[:, 6]).max() > 1.5 or abs(states[:, 7]).max() > 1.2  # it turns over
    error = np.linalg.norm(states[:, :3] - fly_in_mujoco(vehicle, commands), axis=1).max()
    assert error < 0.001
