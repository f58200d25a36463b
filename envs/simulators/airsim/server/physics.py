"""Compiled kernels: the rigid-body flight model under AirSim's setpoints, and ray casting."""

import math

import numpy as np

from .....core.angles import wrap_angle
from .....core.arrays import BoolArray, FloatArray, IntArray
from .....core.jit import kernel, unmanaged
from ....config.scene_config import UAV_RADIUS
from ....config.vehicle_config import GRAVITY
from ....dynamics import columns as col
from ....dynamics import stages
from ....dynamics.rotation import Vector, clip
from ....geometry.intersections import get_ray_distance

PARAMETERS = stages.get_airsim_parameters()
# The velocity loop's integrator after a reset, with which SimpleFlight commands half throttle.
INITIAL_INTEGRAL = GRAVITY - 0.5 / float(PARAMETERS[col.THRUST_PER_ACCELERATION])

# A body is a state row of the flight model in the level's frame (north, east, up), followed by these columns.
# GROUNDED is set while it rests on the ground or on a solid.
GROUNDED, ACCELERATION, BODY_COLUMNS = (stages.STATE_COLUMNS + index for index in (0, 1, 4))
# A goal is a row too. Each axis flies to its WAYPOINT at up to SPEED, or at its VELOCITY if that waypoint is NaN.
# Unless they are NaN, TILT (roll and pitch) or TILT_RATES override the horizontal axes, THROTTLE overrides the vertical
# axis, and MOTORS override everything.
POWERED, VELOCITY, WAYPOINT, SPEED, YAW_IS_RATE, YAW_GOAL = 0, 1, 4, 7, 8, 9
TILT, TILT_RATES, THROTTLE, MOTORS, GOAL_COLUMNS = 10, 12, 14, 15, 19
# What a body or a ray has hit: the row of a solid, or one of these, or TEAMMATE minus the index of a vehicle.
NOTHING, GROUND, TEAMMATE = -1, -2, -3

_HORIZONTAL_GAIN, _VERTICAL_GAIN = 0.5, 1.5
_MAX_YAW_RATE = 2.5  # of SimpleFlight's heading controller
_MOTOR_STEP_S = 0.003  # no feedback corrects the integration error under motor commands


@unmanaged
def _compute_axis_command(state: FloatArray, goal: FloatArray, axis: int, scale: float) -> float:
    if math.isnan(goal[WAYPOINT + axis]):
        return goal[VELOCITY + axis]
    return scale * (goal[WAYPOINT + axis] - state[axis]) * (_VERTICAL_GAIN if axis == 2 else _HORIZONTAL_GAIN)


@unmanaged
def _compute_velocity_command(state: FloatArray, goal: FloatArray) -> Vector:
    speed_squared = 0.0
    for axis in range(3):
        if not math.isnan(goal[WAYPOINT + axis]):
            speed_squared += _compute_axis_command(state, goal, axis, 1.0) ** 2
    scale = goal[SPEED] / math.sqrt(speed_squared) if speed_squared > goal[SPEED] ** 2 else 1.0
    up = _compute_axis_command(state, goal, 2, scale)
    if not (math.isnan(goal[TILT]) and math.isnan(goal[TILT_RATES])):
        return state[col.VELOCITY], state[col.VELOCITY + 1], up
    return _compute_axis_command(state, goal, 0, scale), _compute_axis_command(state, goal, 1, scale), up


@kernel
def _step_vehicle(state: FloatArray, parameters: FloatArray, goal: FloatArray, wind: Vector, step_s: float) -> None:
    """As in SimpleFlight, the vertical integrator restarts after a command has bypassed it."""
    if not goal[POWERED] or not math.isnan(goal[MOTORS]):
        commands = goal[MOTORS:] if goal[POWERED] else np.zeros(stages.ROTOR_COUNT)
        stages.run_motor_stage(state, parameters, commands, wind, step_s)
        state[col.INTEGRAL + 2] = INITIAL_INTEGRAL
        return
    roll, pitch, throttle = stages.run_velocity_stage(state, parameters, _compute_velocity_command(state, goal), step_s)
    if not math.isnan(goal[TILT]):
        roll, pitch = goal[TILT], goal[TILT + 1]
    roll_rate, pitch_rate = stages.run_attitude_stage(state, parameters, roll, pitch)
    if not math.isnan(goal[TILT_RATES]):
        roll_rate, pitch_rate = goal[TILT_RATES], goal[TILT_RATES + 1]
    if not math.isnan(goal[THROTTLE]):
        throttle, state[col.INTEGRAL + 2] = goal[THROTTLE], INITIAL_INTEGRAL
    yaw_rate = goal[YAW_GOAL]
    if not goal[YAW_IS_RATE]:
        yaw_error = wrap_angle(goal[YAW_GOAL] - state[col.YAW])
        yaw_rate = clip(parameters[col.ATTITUDE_GAIN] * yaw_error, -_MAX_YAW_RATE, _MAX_YAW_RATE)
    stages.run_rate_stage(state, parameters, (roll_rate, pitch_rate, yaw_rate), throttle, wind, step_s)


@unmanaged
def _resolve_collision(state: FloatArray, before: FloatArray, solids: FloatArray) -> int:
    """Stop the body at its first contact and return what it hit. A continuing resting contact is not reported."""
    start = before[0], before[1], before[2]
    segment = state[0] - before[0], state[1] - before[1], state[2] - before[2]
    hit, is_resting = NOTHING, False
    for row in range(len(solids)):
        if get_ray_distance(solids, row, start, segment, UAV_RADIUS) <= 1:
            descent = 0.0, 0.0, segment[2]
            hit, is_resting = row, segment[2] < 0 and get_ray_distance(solids, row, start, descent, UAV_RADIUS) <= 1
            break
    if hit == NOTHING and state[2] <= 0:
        hit, is_resting = GROUND, True
    state[GROUNDED] = is_resting
    for axis in range(3 if hit != NOTHING else 0):
        state[axis], state[col.VELOCITY + axis] = 0.0 if axis == 2 and hit == GROUND else before[axis], 0.0
    if is_resting:
        state[col.ROLL], state[col.PITCH], state[col.YAW] = 0.0, 0.0, before[col.YAW]
        state[col.RATES], state[col.RATES + 1], state[col.RATES + 2] = 0.0, 0.0, 0.0
    return NOTHING if is_resting and before[GROUNDED] else hit


@kernel
def step_bodies(
    states: FloatArray,
    parameters: FloatArray,
    goals: FloatArray,
    collides: BoolArray,
    solids: FloatArray,
    wind: FloatArray,
    seconds: float,
    hits: IntArray,
) -> None:
    """Step `states` in place in `wind` (north, east, up), and record each body's last contact in `hits`."""
    has_motor_goal = np.any(np.isfinite(goals[:, MOTORS]) & (goals[:, POWERED] > 0))
    substep_count = max(1, math.ceil(seconds / (_MOTOR_STEP_S if has_motor_goal else stages.MAX_SUBSTEP_S) - 1e-9))
    step_s, air, before = seconds / substep_count, (wind[0], wind[1], wind[2]), np.zeros(BODY_COLUMNS)
    hits[:] = NOTHING
    for _ in range(substep_count):
        for index in range(len(states)):
            state = states[index]
            for column in range(BODY_COLUMNS):
                before[column] = state[column]
            _step_vehicle(state, parameters, goals[index], air, step_s)
            hit = _resolve_collision(state, before, solids if collides[index] else solids[:0])
            for other in range(len(states) if collides[index] and not state[GROUNDED] else 0):
                distance_squared = (state[0] - states[other, 0]) ** 2 + (state[1] - states[other, 1]) ** 2
                is_same_height = abs(state[2] - states[other, 2]) < UAV_RADIUS
                if other != index and distance_squared < (2 * UAV_RADIUS) ** 2 and is_same_height:
                    hit = TEAMMATE - other
            if hit != NOTHING:
                hits[index] = hit
            for axis in range(3):
                state[ACCELERATION + axis] = (state[col.VELOCITY + axis] - before[col.VELOCITY + axis]) / step_s


@kernel
def cast_rays(solids: FloatArray, eye: FloatArray, directions: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return each ray's first hit: its distance in multiples of `directions` (rays, 3), and what was hit."""
    distances, hits = np.full(len(directions), math.inf), np.full(len(directions), NOTHING)
    origin = (eye[0], eye[1], eye[2])
    for ray in range(len(directions)):
        direction = (directions[ray, 0], directions[ray, 1], directions[ray, 2])
        if direction[2] < 0:
            distances[ray], hits[ray] = max(eye[2], 0.0) / -direction[2], GROUND
        for row in range(len(solids)):
            distance = get_ray_distance(solids, row, origin, direction, 0.0)
            if distance < distances[ray]:
                distances[ray], hits[ray] = distance, row
    return distances, hits
