"""The flight controller's stages: velocity, attitude, body rate and mixer. World vectors are north, east and down.

The `cascade` controller ramps a reference towards the commanded velocity and steers its thrust axis, as ArduPilot and
PX4 do. AirSim's `simple_flight` takes the velocity error in body axes, which makes it climb whenever its horizontal
speed changes, and treats errors in Euler angles as body rates.
"""

import math

from ...core.angles import sin_cos, small_sin_cos
from ...core.arrays import FloatArray
from ...core.jit import unmanaged
from ..config.vehicle_config import GRAVITY
from ..geometry.vectors import dot
from . import columns as col
from .rigid_body import Wrench, advance_rotor, invert_thrust_curve
from .rotation import Axes, Vector, approximate_atan2, clip, rotate_to_body

_SIMPLE_FLIGHT_MIN_THRUST = 0.3
_MAX_INTEGRAL = 6.0  # m/s^2
_MAX_HEADING_ERROR = 0.7  # its sine
_MIN_LIFT = 2.0  # m/s^2; with less, the thrust axis would swing round for small horizontal errors


@unmanaged
def settle_hover(state: FloatArray, parameters: FloatArray) -> None:
    """Set the motors and the velocity loop's state as after a long hover with the true mass and thrust."""
    rotor_count = int(parameters[col.ROTOR_COUNT])
    hover = parameters[col.MASS] * GRAVITY / (rotor_count * parameters[col.MAX_THRUST])
    idle = parameters[col.IDLE_FRACTION]
    for rotor in range(rotor_count):
        fraction = hover * parameters[col.ROTORS + rotor * col.ROTOR_COLUMNS + col.MIXER]
        state[col.MOTORS + rotor] = invert_thrust_curve(fraction, idle, parameters[col.THRUST_EXPO])
    command, expo = invert_thrust_curve(hover, idle, parameters[col.THRUST_EXPO]), parameters[col.NOMINAL_EXPO]
    nominal_fraction = idle + (1 - idle) * command * (1 - expo + expo * command)
    state[col.INTEGRAL + 2] = GRAVITY - nominal_fraction / parameters[col.THRUST_PER_ACCELERATION]
    reset_target_heading(state)
    reset_reference(state)


@unmanaged
def reset_reference(state: FloatArray) -> None:
    for axis in range(3):
        state[col.REFERENCE_VELOCITY + axis] = state[col.VELOCITY + axis] * (-1 if axis == 2 else 1)
        state[col.REFERENCE_ACCELERATION + axis] = 0.0


@unmanaged
def track_velocity_simple_flight(
    state: FloatArray, parameters: FloatArray, axes: Axes, error: Vector, step_s: float
) -> Vector:
    """Return the roll, pitch and thrust fraction that reduce the velocity `error`."""
    forward, right, down = rotate_to_body(axes, error)
    gain, max_tilt = parameters[col.VELOCITY_GAIN] * (1 / GRAVITY), parameters[col.MAX_TILT]
    per_acceleration = parameters[col.THRUST_PER_ACCELERATION]
    integral = state[col.INTEGRAL + 2] + parameters[col.INTEGRAL_GAIN + 1] * step_s * down
    state[col.INTEGRAL + 2] = integral = clip(integral, GRAVITY - 1 / per_acceleration, GRAVITY)
    thrust = (GRAVITY - integral - parameters[col.VELOCITY_GAIN + 1] * down) * per_acceleration
    roll, pitch = clip(gain * right, -max_tilt, max_tilt), clip(-gain * forward, -max_tilt, max_tilt)
    return roll, pitch, clip(thrust, _SIMPLE_FLIGHT_MIN_THRUST, 1.0)


@unmanaged
def track_tilt_simple_flight(parameters: FloatArray, axes: Axes, roll: float, pitch: float) -> tuple[float, float]:
    """Return the roll and pitch rates that lead to `roll` and `pitch`."""
    cos_pitch = math.sqrt(axes[1][2] ** 2 + axes[2][2] ** 2)
    roll_error = roll - approximate_atan2(axes[1][2], axes[2][2])
    pitch_error = pitch - approximate_atan2(-axes[0][2], cos_pitch)
    return parameters[col.ATTITUDE_GAIN] * roll_error, parameters[col.ATTITUDE_GAIN] * pitch_error


@unmanaged
def track_velocity(
    state: FloatArray, parameters: FloatArray, axes: Axes, velocity: Vector, command: Vector, step_s: float
) -> tuple[Vector, float]:
    """Return the direction for the body's down axis, and the thrust fraction, that lead to the velocity `command`."""
    down_command = clip(command[2], -parameters[col.MAX_CLIMB], parameters[col.MAX_CLIMB + 1])
    _shape_reference(state, parameters, (command[0], command[1], down_command), step_s)
    north = _compute_acceleration(state, parameters, 0, velocity[0], step_s)
    east = _compute_acceleration(state, parameters, 1, velocity[1], step_s)
    lift = max(GRAVITY - _compute_acceleration(state, parameters, 2, velocity[2], step_s), _MIN_LIFT)
    sin_tilt, cos_tilt = sin_cos(parameters[col.MAX_TILT])
    scale = _limit_norm(north, east, lift * (sin_tilt / cos_tilt))
    thrust = lift * parameters[col.THRUST_PER_ACCELERATION] / max(axes[2][2], 0.3)
    return (-scale * north, -scale * east, lift), thrust


@unmanaged
def _compute_acceleration(state: FloatArray, parameters: FloatArray, axis: int, speed: float, step_s: float) -> float:
    error, vertical = state[col.REFERENCE_VELOCITY + axis] - speed, axis // 2
    integral = state[col.INTEGRAL + axis] + parameters[col.INTEGRAL_GAIN + vertical] * step_s * error
    state[col.INTEGRAL + axis] = integral = clip(integral, -_MAX_INTEGRAL, _MAX_INTEGRAL)
    return state[col.REFERENCE_ACCELERATION + axis] + parameters[col.VELOCITY_GAIN + vertical] * error + integral


@unmanaged
def _shape_reference(state: FloatArray, parameters: FloatArray, command: Vector, step_s: float) -> None:
    """Move the reference towards `command` within the horizontal and vertical limits on acceleration and jerk."""
    speed, acceleration = col.REFERENCE_VELOCITY, col.REFERENCE_ACCELERATION
    limit, jerk = parameters[col.MAX_ACCELERATION], parameters[col.MAX_JERK]
    gain = min(jerk / limit, 0.5 / step_s)  # the highest at which the jerk limit causes no overshoot
    demand = gain * (command[0] - state[speed]), gain * (command[1] - state[speed + 1])
    north, east = _limit_horizontal_acceleration(demand, (state[speed], state[speed + 1]), limit)
    north, east = north - state[acceleration], east - state[acceleration + 1]
    scale = _limit_norm(north, east, jerk * step_s)
    state[acceleration] += scale * north
    state[acceleration + 1] += scale * east

    limit, jerk = parameters[col.MAX_ACCELERATION + 1], parameters[col.MAX_JERK + 1]
    down = clip(min(jerk / limit, 0.5 / step_s) * (command[2] - state[speed + 2]), -limit, limit)
    state[acceleration + 2] += clip(down - state[acceleration + 2], -jerk * step_s, jerk * step_s)
    for axis in range(3):
        state[speed + axis] += step_s * state[acceleration + axis]


@unmanaged
def _limit_horizontal_acceleration(
    demand: tuple[float, float], velocity: tuple[float, float], limit: float
) -> tuple[float, float]:
    """Share `limit` as ArduCopter does: braking comes before turning, and turning before gaining speed."""
    speed = math.sqrt(velocity[0] ** 2 + velocity[1] ** 2)
    if speed < 1e-6 or demand[0] ** 2 + demand[1] ** 2 <= limit**2:
        scale = _limit_norm(demand[0], demand[1], limit)
        return scale * demand[0], scale * demand[1]
    scale, north, east = _limit_norm(demand[0], demand[1], 2 * limit), velocity[0] / speed, velocity[1] / speed
    along, across = scale * (north * demand[0] + east * demand[1]), scale * (north * demand[1] - east * demand[0])
    first, second = (along, across) if along < 0 else (across, along)
    first = clip(first, -limit, limit)
    remaining = math.sqrt(max(limit**2 - first**2, 0.0))
    second = clip(second, -remaining, remaining)
    along, across = (first, second) if along < 0 else (second, first)
    return north * along - east * across, east * along + north * across


@unmanaged
def _limit_norm(first: float, second: float, limit: float) -> float:
    """Return the factor, at most 1, that brings a 2D vector's norm within `limit`."""
    square = first * first + second * second
    return limit / math.sqrt(square) if square > limit * limit else 1.0


@unmanaged
def compute_down_axis(axes: Axes, roll: float, pitch: float) -> Vector:
    """Return the down axis of a body with `roll`, `pitch` and the heading of `axes`."""
    (sin_roll, cos_roll), (sin_pitch, cos_pitch) = sin_cos(roll), sin_cos(pitch)
    forward, right = cos_roll * sin_pitch, -sin_roll
    scale = 1 / max(math.sqrt(axes[0][0] ** 2 + axes[0][1] ** 2), 1e-6)
    cosine, sine = scale * axes[0][0], scale * axes[0][1]
    return cosine * forward - sine * right, sine * forward + cosine * right, cos_roll * cos_pitch


@unmanaged
def track_down_axis(
    parameters: FloatArray, axes: Axes, direction: Vector, heading_rate: float, yaw_rate: float
) -> Vector:
    """Return the body rates that turn the down axis to `direction` by the shortest arc, and the heading at a rate.

    Roll and pitch rates follow the present body `yaw_rate`, so that the thrust axis stays put while the yaw loop lags.
    """
    forward, right, down = rotate_to_body(axes, direction)
    norm = math.sqrt(dot(direction, direction))
    gain = parameters[col.ATTITUDE_GAIN] * math.sqrt(2 / (norm * max(norm + down, 1e-6)))  # 2 sin(angle / 2) in all
    turn = yaw_rate / max(axes[2][2], 0.3)
    return turn * axes[0][2] - gain * right, turn * axes[1][2] + gain * forward, heading_rate * axes[2][2]


@unmanaged
def track_heading(state: FloatArray, parameters: FloatArray, axes: Axes, command: float, step_s: float) -> float:
    """Return the yaw rate for a yaw rate `command`. NaN holds the target heading."""
    cosine, sine, gain = state[col.TARGET_HEADING], state[col.TARGET_HEADING + 1], parameters[col.HEADING_GAIN]
    error = axes[0][0] * sine - axes[0][1] * cosine
    if math.isnan(command):
        return error * (gain if gain > 0 else parameters[col.ATTITUDE_GAIN])
    command = clip(command, -parameters[col.MAX_HEADING_RATE], parameters[col.MAX_HEADING_RATE])
    if gain > 0 and error * command < _MAX_HEADING_ERROR * abs(command):  # the target waits for a vehicle that lags
        turn = small_sin_cos(command * step_s)
        state[col.TARGET_HEADING] = cosine * turn[1] - sine * turn[0]
        state[col.TARGET_HEADING + 1] = sine * turn[1] + cosine * turn[0]
    return command + gain * error


@unmanaged
def reset_target_heading(state: FloatArray) -> None:
    state[col.TARGET_HEADING], state[col.TARGET_HEADING + 1] = math.cos(state[col.YAW]), math.sin(state[col.YAW])


@unmanaged
def discretise_rate_gains(parameters: FloatArray, step_s: float) -> Vector:
    """Return the gains with which a loop sampled at `step_s` decays as the continuous one does, and stays stable."""
    return (
        (1 - math.exp(-parameters[col.RATE_GAIN] * step_s)) / step_s,
        (1 - math.exp(-parameters[col.RATE_GAIN + 1] * step_s)) / step_s,
        (1 - math.exp(-parameters[col.RATE_GAIN + 2] * step_s)) / step_s,
    )


@unmanaged
def track_rates(parameters: FloatArray, rates: Vector, command: Vector, gains: Vector) -> Vector:
    """Return the angular acceleration that leads to the body rates `command`."""
    max_p, max_q, max_r = parameters[col.MAX_RATE], parameters[col.MAX_RATE + 1], parameters[col.MAX_RATE + 2]
    max_yaw = parameters[col.MAX_YAW_ACCELERATION]
    return (
        gains[0] * (clip(command[0], -max_p, max_p) - rates[0]),
        gains[1] * (clip(command[1], -max_q, max_q) - rates[1]),
        clip(gains[2] * (clip(command[2], -max_r, max_r) - rates[2]), -max_yaw, max_yaw),
    )


@unmanaged
def mix_and_advance_rotors(
    state: FloatArray, parameters: FloatArray, thrust: float, acceleration: Vector, response: tuple[float, float]
) -> Wrench:
    """Allocate a thrust fraction and an angular acceleration to the rotors, advance them, and return their wrench."""
    rotor_count, idle = int(parameters[col.ROTOR_COUNT]), parameters[col.IDLE_FRACTION]
    thrust = clip(thrust, 0.0, 1.0)
    lowest = highest = _mix_rotor(parameters, 0, thrust, acceleration)
    for rotor in range(1, rotor_count):
        fraction = _mix_rotor(parameters, rotor, thrust, acceleration)
        lowest, highest = min(lowest, fraction), max(highest, fraction)
    scale, offset = 1.0, 0.0
    if lowest < idle or highest > 1:
        scale, offset = _compute_desaturation(parameters, lowest, highest)
    wrench = (0.0, 0.0, 0.0, 0.0)
    for rotor in range(rotor_count):
        fraction = scale * _mix_rotor(parameters, rotor, thrust, acceleration) + offset
        command = invert_thrust_curve(fraction, idle, parameters[col.NOMINAL_EXPO])
        wrench = advance_rotor(state, parameters, rotor, command, response, wrench)
    return wrench


@unmanaged
def _mix_rotor(parameters: FloatArray, rotor: int, thrust: float, acceleration: Vector) -> float:
    mixer = col.ROTORS + rotor * col.ROTOR_COLUMNS + col.MIXER
    torque_row = parameters[mixer + 1], parameters[mixer + 2], parameters[mixer + 3]
    return parameters[mixer] * thrust + dot(torque_row, acceleration)


@unmanaged
def _compute_desaturation(parameters: FloatArray, lowest: float, highest: float) -> tuple[float, float]:
    """Return the scale and offset that bring thrust fractions from `lowest` to `highest` within the rotors' range."""
    idle = parameters[col.IDLE_FRACTION]
    if parameters[col.CONTROLLER] == col.SIMPLE_FLIGHT:  # it scales torque and thrust down alike
        offset = max(idle - lowest, 0.0)
        scale = 1 / max(highest + offset, 1.0)
        return scale, scale * offset
    scale = (1 - idle) / max(highest - lowest, 1 - idle)  # torque has priority over thrust
    return scale, idle - scale * lowest if lowest < idle else 1 - scale * highest
