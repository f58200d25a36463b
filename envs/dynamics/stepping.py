"""One environment step of one UAV: the delay lines, the controller cascade and the rigid body."""

import math

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.jit import unmanaged
from ...core.launch import GridKernel
from ..config.control_mode import ControlMode
from ..geometry.vectors import add_scaled
from . import columns as col
from . import controller
from .rigid_body import Body, Wrench, advance_rotor, compute_motor_response, integrate_body, load_body, store_body
from .rotation import Vector, clip
from .wind import advance_wind

_VELOCITY, _ATTITUDE, _BODY_RATE, _MOTOR = map(int, ControlMode)
_NO_COMMAND = _MOTOR + 1  # the episode's first command is still in the delay line, so the motors keep their speeds
_MOTOR_STEP_S = 0.0025  # no feedback corrects the integrator's error under motor commands


@GridKernel
def step_rigid_bodies(
    world: int,
    uav: int,
    states: FloatArray,
    all_parameters: FloatArray,
    modes: IntArray,
    setpoints: FloatArray,
    flying: BoolArray,
    step_s: float,
    paths: FloatArray,
    sensed: FloatArray,
    command_lines: FloatArray,
    sensor_lines: FloatArray,
) -> None:
    """The delay lines are ring buffers indexed by the episode's step count, so a reset need not clear them."""
    state, parameters, path = states[world, uav], all_parameters[world, uav], paths[world, uav]
    if not flying[world, uav] or parameters[col.CONTROLLER] == col.SIMPLE_FLIGHT_FIT:
        return
    commands, samples = command_lines[world, uav], sensor_lines[world, uav]
    step, leg_count = int(state[col.STEP_COUNT]), len(path) - 1
    if step == 0:
        controller.settle_hover(state, parameters)
    longest_s = min(parameters[col.PHYSICS_STEP], _MOTOR_STEP_S if modes[uav] == _MOTOR else step_s)
    leg_substeps = max(1, math.ceil(step_s / (leg_count * longest_s) - 1e-4))
    substep_count = leg_count * leg_substeps
    substep_s = step_s / substep_count

    command_lag, switch_substep = _split_delay(parameters[col.ACTION_DELAY], substep_s, substep_count)
    sensor_lag, sample_age = _split_delay(parameters[col.SENSOR_DELAY], substep_s, substep_count)
    _push_command(commands[step % (command_lag + 2)], modes[uav], setpoints[world, uav])
    earlier_mode, earlier_row = _find_command(commands, step - command_lag - 1, command_lag + 2)
    later_mode, later_row = _find_command(commands, step - command_lag, command_lag + 2)
    sample = samples[step % (sensor_lag + 1)]

    response = compute_motor_response(parameters, substep_s)
    gains = controller.discretise_rate_gains(parameters, substep_s)
    wind = advance_wind(state, parameters, uav, step * leg_count, step_s / leg_count)
    body, thrust = load_body(state, parameters, wind), 0.0
    _store_position(path[0], body)
    for leg in range(leg_count):
        if leg:
            wind = advance_wind(state, parameters, uav, step * leg_count + leg, step_s / leg_count)
        for substep in range(leg * leg_substeps, (leg + 1) * leg_substeps):
            mode, row = (earlier_mode, earlier_row) if substep < switch_substep else (later_mode, later_row)
            wrench = _advance_rotors(state, parameters, body, mode, commands[row], gains, response, substep_s)
            body, thrust = integrate_body(parameters, body, wrench, wind, substep_s), wrench[0]
            if sample_age and substep + 1 + sample_age == substep_count:
                store_body(sample, parameters, body, thrust)
        _store_position(path[leg + 1], body)
    store_body(state, parameters, body, thrust)

    state[col.STEP_COUNT] = step + 1
    if later_mode != _NO_COMMAND:
        _reset_bypassed_stages(state, parameters, later_mode, commands[later_row])
    if not sample_age:
        _copy_sensed(sample, state)
    if step >= sensor_lag:
        _copy_sensed(sensed[world, uav], samples[(step - sensor_lag) % (sensor_lag + 1)])


@unmanaged
def _advance_rotors(
    state: FloatArray,
    parameters: FloatArray,
    body: Body,
    mode: int,
    setpoint: FloatArray,
    gains: Vector,
    response: tuple[float, float],
    step_s: float,
) -> Wrench:
    """Run the cascade from the level of `mode` down, and return the rotors' wrench."""
    if mode >= _MOTOR:
        wrench = (0.0, 0.0, 0.0, 0.0)
        for rotor in range(int(parameters[col.ROTOR_COUNT])):
            command = clip(setpoint[rotor], 0.0, 1.0) if mode == _MOTOR else state[col.MOTORS + rotor]
            wrench = advance_rotor(state, parameters, rotor, command, response, wrench)
        return wrench
    rates, thrust = (setpoint[0], setpoint[1], setpoint[2]), setpoint[3]
    if mode != _BODY_RATE:
        rates, thrust = _compute_rate_command(state, parameters, body, mode, setpoint, step_s)
    acceleration = controller.track_rates(parameters, body[4], rates, gains)
    return controller.mix_and_advance_rotors(state, parameters, thrust, acceleration, response)


@unmanaged
def _compute_rate_command(
    state: FloatArray,
    parameters: FloatArray,
    body: Body,
    mode: int,
    setpoint: FloatArray,
    step_s: float,
) -> tuple[Vector, float]:
    """Return the body rates and the thrust fraction for a velocity or attitude setpoint."""
    velocity, axes = body[1], body[3]
    yaw_rate = controller.track_heading(state, parameters, axes, setpoint[3 if mode == _VELOCITY else 2], step_s)
    command = setpoint[0], setpoint[1], -setpoint[2]
    roll, pitch, thrust = setpoint[0], setpoint[1], setpoint[3]
    if parameters[col.CONTROLLER] == col.SIMPLE_FLIGHT:
        if mode == _VELOCITY:
            error = add_scaled(command, velocity, -1.0)
            roll, pitch, thrust = controller.track_velocity_simple_flight(state, parameters, axes, error, step_s)
        roll_rate, pitch_rate = controller.track_tilt_simple_flight(parameters, axes, roll, pitch)
        return (roll_rate, pitch_rate, yaw_rate), thrust
    if mode == _VELOCITY:
        direction, thrust = controller.track_velocity(state, parameters, axes, velocity, command, step_s)
    else:
        direction = controller.compute_down_axis(axes, roll, pitch)
    return controller.track_down_axis(parameters, axes, direction, yaw_rate, body[4][2]), thrust


@unmanaged
def _reset_bypassed_stages(state: FloatArray, parameters: FloatArray, mode: int, setpoint: FloatArray) -> None:
    """Keep the velocity reference and the target heading at the true values while the command bypasses them."""
    if mode != _VELOCITY:
        controller.reset_reference(state)
    tracks_heading = parameters[col.HEADING_GAIN] > 0 or math.isnan(setpoint[3 if mode == _VELOCITY else 2])
    if mode > _ATTITUDE or not tracks_heading:
        controller.reset_target_heading(state)


@unmanaged
def _split_delay(delay_s: float, substep_s: float, substep_count: int) -> tuple[int, int]:
    """Return a delay as whole steps and remaining substeps."""
    substeps = int(delay_s / substep_s + 0.5)
    return substeps // substep_count, substeps % substep_count


@unmanaged
def _push_command(row: FloatArray, mode: int, setpoint: FloatArray) -> None:
    for column in range(len(setpoint)):
        row[column] = setpoint[column]
    row[len(row) - 1] = mode


@unmanaged
def _find_command(commands: FloatArray, step: int, ring_length: int) -> tuple[int, int]:
    """Return the mode and the row of the command that was given at `step`."""
    if step < 0:
        return _NO_COMMAND, 0
    return int(commands[step % ring_length, commands.shape[1] - 1]), step % ring_length


@unmanaged
def _store_position(point: FloatArray, body: Body) -> None:
    point[0], point[1], point[2] = body[0][0], body[0][1], -body[0][2]


@unmanaged
def _copy_sensed(target: FloatArray, source: FloatArray) -> None:
    for column in range(col.SENSED_COLUMNS):
        target[column] = source[column]
