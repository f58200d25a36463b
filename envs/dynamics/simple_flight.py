"""The `airsim-fit` vehicle: a reduced model of AirSim's velocity response, which stored runs were trained on.

The gains and limits are SimpleFlight's; the lags, thrust and drag are fitted. Changing them would change those runs.
`scale` holds factors on the tilt lag, the thrust and the drag.
"""

import math

from ...core.angles import sin_cos, small_sin_cos, wrap_angle
from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.jit import inlined, unmanaged
from ...core.launch import GridKernel
from ..config.vehicle_config import GRAVITY
from . import columns as col
from .columns import FORCE, PITCH, POSITION, RATES, ROLL, VELOCITY, YAW
from .rotation import Vector, clip

THROTTLE, INTEGRAL = col.SENSED_COLUMNS, col.SENSED_COLUMNS + 1  # in place of the rigid body's controller state
_MAX_SUBSTEP_S = 0.0125
_MAX_TILT, _TILT_GAIN, _TILT_LAG_S, _MAX_TILT_RATE, _YAW_LAG_S = 0.571, 0.2, 0.17, 2.5, 0.27
_RATE_GAIN = 0.25
_THRUST, _THROTTLE_LAG_S, _SIDE_DRAG, _TOP_DRAG = 15.22, 0.031, 0.0062, 0.153
_MIN_COS_PITCH = 0.02  # roll and yaw are one axis when the nose points straight up


@inlined
def _compute_sin_cos(angle: float) -> tuple[float, float]:
    return small_sin_cos(angle) if abs(angle) < 0.66 else sin_cos(angle)


@inlined
def _rotate_to_body(vector: Vector, roll: tuple[float, float], pitch: tuple[float, float]) -> Vector:
    """From forward, right and up in the heading's frame to the body's forward, right and down."""
    (sr, cr), (sp, cp) = roll, pitch
    under = sp * vector[0] - cp * vector[2]
    return cp * vector[0] + sp * vector[2], sr * under + cr * vector[1], cr * under - sr * vector[1]


@inlined
def _rotate_about_vertical(vector: Vector, sine: float, cosine: float) -> Vector:
    """Clockwise about the vertical."""
    return cosine * vector[0] - sine * vector[1], sine * vector[0] + cosine * vector[1], vector[2]


@inlined
def _compute_lag_factors(step_s: float, scale: FloatArray) -> Vector:
    """Return the fraction of the tilt's, the yaw rate's and the throttle's error that a substep removes."""
    return (
        1 - math.exp(-step_s / (_TILT_LAG_S * scale[0])),
        1 - math.exp(-step_s / _YAW_LAG_S),
        1 - math.exp(-step_s / _THROTTLE_LAG_S),
    )


@unmanaged
def _track_velocity(state: FloatArray, command: Vector, heading: tuple[float, float], step_s: float) -> Vector:
    error = (command[0] - state[VELOCITY], command[1] - state[VELOCITY + 1], command[2] - state[VELOCITY + 2])
    error = _rotate_about_vertical(error, -heading[0], heading[1])
    forward, right, down = _rotate_to_body(error, _compute_sin_cos(state[ROLL]), _compute_sin_cos(state[PITCH]))
    state[INTEGRAL] = integral = clip(state[INTEGRAL] + 2 * down * step_s, -1.0, 1.0)
    roll, pitch = clip(_TILT_GAIN * right, -1.0, 1.0), -clip(_TILT_GAIN * forward, -1.0, 1.0)
    return _MAX_TILT * roll, _MAX_TILT * pitch, clip((1 - 2 * down - integral) / 2, 0.3, 1.0)


@unmanaged
def _track_tilt(state: FloatArray, roll: float, pitch: float, gain: float) -> tuple[float, float]:
    return (
        clip((roll - state[ROLL]) * gain, -_MAX_TILT_RATE, _MAX_TILT_RATE),
        clip((pitch - state[PITCH]) * gain, -_MAX_TILT_RATE, _MAX_TILT_RATE),
    )


@inlined
def _mix_throttle(throttle: float, differential: float) -> tuple[float, float]:
    """Return the mean throttle with two rotors `differential` faster and two slower, and the fraction of that which
    remains. All are raised to keep the slowest at 0, then scaled to keep the fastest at 1."""
    throttle = max(throttle, differential)
    fraction = 1 / max(throttle + differential, 1.0)
    return throttle * fraction, fraction


@unmanaged
def _integrate_state(
    state: FloatArray,
    rates: Vector,
    throttle: float,
    heading: tuple[float, float],
    step_s: float,
    lags: Vector,
    scale: Vector,
) -> None:
    (sr, cr), (sp, cp) = _compute_sin_cos(state[ROLL]), _compute_sin_cos(state[PITCH])
    velocity = (state[VELOCITY], state[VELOCITY + 1], state[VELOCITY + 2])
    forward, right, down = _rotate_to_body(
        _rotate_about_vertical(velocity, -heading[0], heading[1]), (sr, cr), (sp, cp)
    )
    p, q, r = rates
    authority = 1.0
    if not math.isnan(r):
        throttle, authority = _mix_throttle(throttle, _RATE_GAIN * abs(r - state[RATES + 2]))
    state[THROTTLE] += lags[2] * (throttle - state[THROTTLE])
    forward, right = -scale[2] * _SIDE_DRAG * forward * abs(forward), -scale[2] * _SIDE_DRAG * right * abs(right)
    down = -scale[1] * _THRUST * state[THROTTLE] - scale[2] * _TOP_DRAG * down * abs(down)
    state[FORCE], state[FORCE + 1], state[FORCE + 2] = forward, right, down
    under = sr * right + cr * down
    acceleration = (cp * forward + sp * under, cr * right - sr * down, sp * forward - cp * under - GRAVITY)
    acceleration = _rotate_about_vertical(acceleration, heading[0], heading[1])
    for axis in range(3):
        state[VELOCITY + axis] += step_s * acceleration[axis]
        state[POSITION + axis] += step_s * state[VELOCITY + axis]

    if math.isnan(r):
        roll_rate, pitch_rate, q, r = p, q, q * cr, -q * sr
    else:
        # The controller holds the body's own rate, which is not the heading's while the body tilts.
        r = state[RATES + 2] + authority * lags[1] * (r - state[RATES + 2])
        yaw_rate = (q * sr + r * cr) / math.copysign(max(abs(cp), _MIN_COS_PITCH), cp)
        roll_rate, pitch_rate = p + yaw_rate * sp, q * cr - r * sr
        state[YAW] += step_s * yaw_rate
    state[ROLL] += step_s * roll_rate
    state[PITCH] += step_s * pitch_rate
    state[RATES], state[RATES + 1], state[RATES + 2] = p, q, r


@unmanaged
def _integrate_path(
    state: FloatArray, command: FloatArray, r: float, leg_s: float, scale: FloatArray, path: FloatArray
) -> None:
    """Advance by `leg_s` for each point of `path`, and store the position there. A NaN `r` fixes the heading."""
    substeps = max(1, math.ceil(leg_s / _MAX_SUBSTEP_S - 1e-9))
    step_s = leg_s / substeps
    target, scales, lags = (
        (command[0], command[1], command[2]),
        (scale[0], scale[1], scale[2]),
        _compute_lag_factors(step_s, scale),
    )
    heading, gain = sin_cos(state[YAW]), lags[0] / step_s
    for point in range(len(path)):
        for _ in range(substeps):
            yaw = state[YAW]
            roll, pitch, throttle = _track_velocity(state, target, heading, step_s)
            p, q = _track_tilt(state, roll, pitch, gain)
            _integrate_state(state, (p, q, r), throttle, heading, step_s, lags, scales)
            if not math.isnan(r):
                sine, cosine = small_sin_cos(state[YAW] - yaw)
                heading = heading[0] * cosine + heading[1] * sine, heading[1] * cosine - heading[0] * sine
        for axis in range(3):
            path[point, axis] = state[POSITION + axis]
    state[YAW] = wrap_angle(state[YAW])


@GridKernel
def step_fitted_vehicles(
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
) -> None:
    """Step a fleet's `simple_flight_fit` vehicles, which take velocity setpoints only."""
    state, parameters, path = states[world, uav], all_parameters[world, uav], paths[world, uav]
    if not flying[world, uav] or parameters[col.CONTROLLER] != col.SIMPLE_FLIGHT_FIT:
        return
    scale, setpoint = parameters[col.FLIGHT_SCALE : col.FLIGHT_SCALE + 3], setpoints[world, uav]
    if state[col.STEP_COUNT] == 0:
        state[THROTTLE] = GRAVITY / (_THRUST * scale[1])
        state[INTEGRAL] = 1 - 2 * state[THROTTLE]
    state[col.STEP_COUNT] += 1
    for axis in range(3):
        path[0, axis] = state[POSITION + axis]
    _integrate_path(state, setpoint, setpoint[3], step_s / (len(path) - 1), scale, path[1:])
    for column in range(col.SENSED_COLUMNS):
        sensed[world, uav, column] = state[column]
