"""The rotors and the rigid body, integrated to second order. World vectors are north, east and down."""

import math

from ...core.arrays import FloatArray
from ...core.jit import inlined, unmanaged
from ..config.vehicle_config import GRAVITY
from ..geometry.vectors import add_scaled
from . import columns as col
from .rotation import (
    Axes,
    Quaternion,
    Vector,
    clip,
    compute_axes,
    convert_to_euler,
    convert_to_quaternion,
    integrate_attitude,
    rotate_to_body,
    rotate_to_world,
)

# Position, velocity, attitude, the attitude's axes, body rates, and the drag's acceleration in the world frame.
Body = tuple[Vector, Vector, Quaternion, Axes, Vector, Vector]
Wrench = tuple[float, float, float, float]  # thrust in N, then roll, pitch and yaw torque in N m

_MAX_RATE = 200.0  # rad/s; nothing damps a spin, which would otherwise grow until the integrator diverges


@unmanaged
def load_body(state: FloatArray, parameters: FloatArray, wind: Vector) -> Body:
    position = (state[col.POSITION], state[col.POSITION + 1], -state[col.POSITION + 2])
    velocity = (state[col.VELOCITY], state[col.VELOCITY + 1], -state[col.VELOCITY + 2])
    attitude = convert_to_quaternion(state[col.ROLL], state[col.PITCH], state[col.YAW])
    axes, rates = compute_axes(attitude), (state[col.RATES], state[col.RATES + 1], state[col.RATES + 2])
    return position, velocity, attitude, axes, rates, _compute_drag(parameters, axes, add_scaled(velocity, wind, -1.0))


@unmanaged
def store_body(row: FloatArray, parameters: FloatArray, body: Body, thrust: float) -> None:
    """Write the first SENSED_COLUMNS of a state row."""
    position, velocity, attitude, axes, rates, drag = body
    force = rotate_to_body(axes, drag)
    _store_vector(row, col.POSITION, (position[0], position[1], -position[2]))
    _store_vector(row, col.VELOCITY, (velocity[0], velocity[1], -velocity[2]))
    _store_vector(row, col.ROLL, convert_to_euler(attitude))
    _store_vector(row, col.RATES, rates)
    _store_vector(row, col.FORCE, (force[0], force[1], force[2] - thrust / parameters[col.MASS]))


@unmanaged
def _store_vector(row: FloatArray, column: int, vector: Vector) -> None:
    row[column], row[column + 1], row[column + 2] = vector


@unmanaged
def compute_motor_response(parameters: FloatArray, step_s: float) -> tuple[float, float]:
    """Return the fraction of a motor's error that is gone at the end of a step, and on average during it."""
    ratio = step_s / max(parameters[col.MOTOR_LAG], 1e-9)
    final = 1 - math.exp(-ratio)
    return final, 1 - final / ratio


@inlined
def invert_thrust_curve(fraction: float, idle_fraction: float, expo: float) -> float:
    """Return the motor command at which a rotor gives `fraction` of its maximum thrust."""
    curve = clip((fraction - idle_fraction) * (1 / (1 - idle_fraction)), 0.0, 1.0)
    if expo == 0 or curve == 0:
        return curve
    return 2 * curve / (1 - expo + math.sqrt((1 - expo) ** 2 + 4 * expo * curve))


@unmanaged
def advance_rotor(
    state: FloatArray, parameters: FloatArray, rotor: int, command: float, response: tuple[float, float], total: Wrench
) -> Wrench:
    """Advance one motor towards `command`. Return `total` plus that rotor's mean wrench over the step."""
    before = state[col.MOTORS + rotor]
    state[col.MOTORS + rotor] = before + response[0] * (command - before)
    mean = before + response[1] * (command - before)
    idle, expo = parameters[col.IDLE_FRACTION], parameters[col.THRUST_EXPO]
    thrust = parameters[col.MAX_THRUST] * (idle + (1 - idle) * mean * (1 - expo + expo * mean))
    arm = col.ROTORS + rotor * col.ROTOR_COLUMNS + col.TORQUE_ARM
    roll, pitch, yaw = thrust * parameters[arm], thrust * parameters[arm + 1], thrust * parameters[arm + 2]
    return total[0] + thrust, total[1] + roll, total[2] + pitch, total[3] + yaw


@unmanaged
def integrate_body(parameters: FloatArray, body: Body, wrench: Wrench, wind: Vector, step_s: float) -> Body:
    """Advance by the midpoint rule in rotation and the trapezoidal rule in translation."""
    position, velocity, attitude, axes, rates, drag = body
    half_s = step_s / 2
    midpoint = add_scaled(rates, _compute_angular_acceleration(parameters, rates, wrench), half_s)
    p, q, r = add_scaled(rates, _compute_angular_acceleration(parameters, midpoint, wrench), step_s)
    new_rates = clip(p, -_MAX_RATE, _MAX_RATE), clip(q, -_MAX_RATE, _MAX_RATE), clip(r, -_MAX_RATE, _MAX_RATE)
    attitude = integrate_attitude(attitude, add_scaled(rates, new_rates, 1.0), half_s)
    new_axes = compute_axes(attitude)

    thrust_impulse = -wrench[0] * (half_s / parameters[col.MASS])
    partial = add_scaled((velocity[0], velocity[1], velocity[2] + GRAVITY * step_s), drag, half_s)
    partial = add_scaled(add_scaled(partial, axes[2], thrust_impulse), new_axes[2], thrust_impulse)
    new_drag = _compute_drag(parameters, new_axes, add_scaled(add_scaled(partial, drag, half_s), wind, -1.0))
    new_velocity = add_scaled(partial, new_drag, half_s)
    position = add_scaled(position, add_scaled(velocity, new_velocity, 1.0), half_s)
    return position, new_velocity, attitude, new_axes, new_rates, new_drag


@unmanaged
def _compute_angular_acceleration(parameters: FloatArray, rates: Vector, wrench: Wrench) -> Vector:
    ix, iy, iz = parameters[col.INERTIA], parameters[col.INERTIA + 1], parameters[col.INERTIA + 2]
    p, q, r = rates
    return (
        (wrench[1] - (iz - iy) * q * r) * (1 / ix),
        (wrench[2] - (ix - iz) * r * p) * (1 / iy),
        (wrench[3] - (iy - ix) * p * q) * (1 / iz),
    )


@unmanaged
def _compute_drag(parameters: FloatArray, axes: Axes, air_velocity: Vector) -> Vector:
    u, v, w = rotate_to_body(axes, air_velocity)
    scale = -1 / parameters[col.MASS]
    forward = scale * u * (parameters[col.LINEAR_DRAG] + parameters[col.QUADRATIC_DRAG] * abs(u))
    right = scale * v * (parameters[col.LINEAR_DRAG + 1] + parameters[col.QUADRATIC_DRAG + 1] * abs(v))
    down = scale * w * (parameters[col.LINEAR_DRAG + 2] + parameters[col.QUADRATIC_DRAG + 2] * abs(w))
    return rotate_to_world(axes, (forward, right, down))
