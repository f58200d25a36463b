"""Packing a vehicle's config and an episode's draws into the parameter rows that kernels read."""

import functools
import math

import numpy as np

from ...core.arrays import FloatArray, IntArray
from ..config.scene_config import WindConfig
from ..config.vehicle_config import VehicleConfig, VehicleRandomisationConfig, load_vehicle
from ..layouts.layout import Layout
from . import columns as col

_CONTROLLERS = {"cascade": col.CASCADE, "simple_flight": col.SIMPLE_FLIGHT, "simple_flight_fit": col.SIMPLE_FLIGHT_FIT}
_MAX_TILT_RAD = 1.45


def pack_parameters(vehicle: VehicleConfig, wind: WindConfig, rotor_capacity: int) -> FloatArray:
    """Return the nominal parameter row, with columns for `rotor_capacity` rotors."""
    controller, rotor_count = vehicle.controller, len(vehicle.rotors)
    values = {
        col.MASS: (vehicle.mass_kg, *vehicle.inertia_kgm2),
        col.MAX_THRUST: (vehicle.max_thrust_n, vehicle.min_thrust_n / vehicle.max_thrust_n),
        col.THRUST_EXPO: (vehicle.thrust_expo, vehicle.motor_lag_s),
        col.LINEAR_DRAG: (*vehicle.linear_drag, *vehicle.quadratic_drag),
        col.ACTION_DELAY: (vehicle.action_delay_s, vehicle.sensor_delay_s, vehicle.physics_step_s, rotor_count),
        col.CONTROLLER: (_CONTROLLERS[controller.kind], vehicle.mass_kg / (rotor_count * vehicle.max_thrust_n)),
        col.NOMINAL_EXPO: (vehicle.thrust_expo, math.radians(controller.max_tilt_deg)),
        col.ATTITUDE_GAIN: (controller.attitude_gain, controller.max_yaw_acceleration_rad_s2),
        col.MAX_ACCELERATION: (*controller.max_acceleration_mps2, *controller.max_jerk_mps3, *controller.max_climb_mps),
        col.VELOCITY_GAIN: (*controller.velocity_gain, *controller.velocity_integral_gain),
        col.MAX_RATE: (*controller.max_rate_rad_s, *controller.rate_gain),
        col.HEADING_GAIN: (controller.heading_gain, math.radians(controller.max_heading_rate_dps)),
        col.GUST_SPEED: (wind.gust_mps, wind.gust_duration_s, wind.gust_interval_s),
        col.TURBULENCE_SPEED: (wind.turbulence_mps, wind.turbulence_time_s),
        col.FLIGHT_SCALE: (1, 1, 1),
        col.ROTORS: tuple(_pack_rotors(vehicle).flat),
    }
    row = np.zeros(col.ROTORS + rotor_capacity * col.ROTOR_COLUMNS)
    for column, group in values.items():
        row[column : column + len(group)] = group
    return row


def _pack_rotors(vehicle: VehicleConfig) -> FloatArray:
    effectiveness = vehicle.compute_effectiveness()
    scale = len(vehicle.rotors), *(inertia / vehicle.max_thrust_n for inertia in vehicle.inertia_kgm2)
    return np.hstack([effectiveness[1:].T, np.linalg.pinv(effectiveness) * scale])


def apply_episode_draws(nominal: FloatArray, layout: Layout) -> FloatArray:
    """Return a copy of the `nominal` rows (uavs, columns) with the layout's random draws applied."""
    rows = nominal.copy()
    if (variation := layout.vehicle_variation) is not None:
        _replace_controllers(rows, variation[:, -3])
        columns, fields = _index_varied_columns(rows.shape[1])
        rows[:, columns] *= variation[:, fields]
        rows[:, col.ACTION_DELAY : col.SENSOR_DELAY + 1] += variation[:, -2:]
        rows[:, col.THRUST_EXPO] = np.minimum(rows[:, col.THRUST_EXPO], 1)
        rows[:, col.MAX_TILT] = np.minimum(rows[:, col.MAX_TILT], _MAX_TILT_RAD)
    if layout.flight_scale != (1, 1, 1):
        rows[:, col.FLIGHT_SCALE : col.FLIGHT_SCALE + 3] = lag, thrust, drag = layout.flight_scale
        rows[:, col.ATTITUDE_GAIN] /= lag
        rows[:, col.MAX_THRUST] *= thrust
        rows[:, col.LINEAR_DRAG : col.QUADRATIC_DRAG + 3] *= drag
    rows[:, col.MEAN_WIND : col.MEAN_WIND + 3], rows[:, col.SEED] = layout.wind_mps, layout.wind_seed
    return rows


def _replace_controllers(rows: FloatArray, agility: FloatArray) -> None:
    """Give each `simple_flight` row whose `agility` is not NaN a controller between two presets'."""
    for uav in np.flatnonzero((agility >= 0) & (rows[:, col.CONTROLLER] == col.SIMPLE_FLIGHT)).tolist():
        slowest, fastest = _pack_autopilot_range()
        rows[uav, col.CONTROLLER] = col.CASCADE
        rows[uav, col.MAX_TILT : col.MEAN_WIND] = slowest + agility[uav] ** 2 * (fastest - slowest)


@functools.cache
def _pack_autopilot_range() -> list[FloatArray]:
    vehicles = load_vehicle("arducopter"), load_vehicle("generic")
    return [pack_parameters(vehicle, WindConfig(), 4)[col.MAX_TILT : col.MEAN_WIND] for vehicle in vehicles]


@functools.cache
def _index_varied_columns(column_count: int) -> tuple[IntArray, IntArray]:
    """Return the columns that are scaled, and for each the index of its field in VehicleRandomisationConfig."""
    torque_arms = range(col.ROTORS + col.TORQUE_ARM, column_count, col.ROTOR_COLUMNS)
    columns_by_field = {
        "mass": [col.MASS],
        "inertia": range(col.INERTIA, col.INERTIA + 3),
        "arm": [column + axis for column in torque_arms for axis in (0, 1)],
        "thrust": [col.MAX_THRUST],
        "thrust_expo": [col.THRUST_EXPO],
        "torque": [column + 2 for column in torque_arms],
        "motor_lag": [col.MOTOR_LAG],
        "drag": range(col.LINEAR_DRAG, col.QUADRATIC_DRAG + 3),
        "acceleration": [col.MAX_TILT, *range(col.MAX_ACCELERATION, col.MAX_JERK + 2)],
        "velocity_gain": range(col.VELOCITY_GAIN, col.INTEGRAL_GAIN + 2),
        "attitude_gain": [col.ATTITUDE_GAIN],
        "rate_gain": range(col.RATE_GAIN, col.RATE_GAIN + 3),
    }
    fields = list(VehicleRandomisationConfig.model_fields)
    pairs = np.array([(column, fields.index(name)) for name, group in columns_by_field.items() for column in group])
    return pairs[:, 0], pairs[:, 1]
