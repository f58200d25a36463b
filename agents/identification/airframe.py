"""Fitting the airframe to motor commands: thrust and drag to the accelerometer, and inertia to the gyroscope.

A log shows forces per mass and torques per inertia, so the mass and the rotors' distance must come from elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from ...core.arrays import FloatArray
from ...envs.config.vehicle_config import RotorConfig, VehicleConfig
from .estimation import ChannelComparison, Estimate, Parameter, Values, estimate_parameters
from .flight_log import Recording

AXES = ("forward", "right", "down")
_ROTATIONS = ("roll", "pitch", "yaw")
_HALF_WINDOW_S = 0.04  # measurement and model pass through the same Hann window, which removes vibration
_MAX_LAG_PERIOD_S = 0.03  # slower logging of the motors cannot resolve their lag
_LAG_RANGE_S = 0.001, 0.5
_MIN_EXPLAINED = 0.5  # of an angular acceleration; below it, feedback biases the estimate


@dataclass(frozen=True)
class PartialFit:
    """`changes` and `standard_errors` are by dotted key of the vehicle config. The latter has identified keys only."""

    changes: dict[str, Any]
    standard_errors: Values
    comparisons: list[ChannelComparison]


class _MotorData:
    """The recordings, concatenated, with a sparse matrix that averages windows of airborne samples."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.recordings = recordings
        self.motor_period_s = max(one.log.motors.period_s for one in recordings if one.log.motors)
        self.resolves_lag = self.motor_period_s <= _MAX_LAG_PERIOD_S
        # The logger's timing of commands against a sensor's measurements.
        self.offset = Parameter(0, -1.5 * self.motor_period_s, 1.5 * self.motor_period_s, self.motor_period_s / 2)
        self.half_window_s = max(_HALF_WINDOW_S, 2 * self.motor_period_s)
        blocks, held_out = zip(*map(self._make_windows, recordings), strict=True)
        self.windows, self.is_held_out = sparse.block_diag(blocks, format="csr"), np.concatenate(held_out)
        self.log_index = np.repeat(range(len(recordings)), [len(one) for one in held_out])
        self.to_body = Rotation.concatenate([one.attitude for one in recordings]).inv().as_matrix()
        self.body_velocity = np.einsum("nij,nj->ni", self.to_body, np.vstack([one.velocity for one in recordings]))
        self.force = self.windows @ np.vstack([one.specific_force for one in recordings])
        rates = np.vstack([one.rates for one in recordings])
        self.rate_products = self.windows @ (rates[:, [1, 2, 0]] * rates[:, [2, 0, 1]])
        differences = np.vstack([np.gradient(one.rates, one.period_s, axis=0) for one in recordings])
        self.angular_acceleration = self.windows @ differences

    def _make_windows(self, recording: Recording) -> tuple[Any, Any]:
        half = round(self.half_window_s / recording.period_s)
        samples = np.arange(0, len(recording.time_s) - 2 * half, half)[:, None] + np.arange(2 * half + 1)
        is_held_out = recording.is_held_out[samples].all(axis=1)
        is_used = is_held_out | recording.is_fitted[samples].all(axis=1)
        samples, weights = samples[is_used], np.hanning(2 * half + 1) / half
        indices = np.arange(len(samples)).repeat(len(weights)), samples.ravel()
        shape = len(samples), len(recording.time_s)
        return sparse.coo_array((np.tile(weights, len(samples)), indices), shape), is_held_out[is_used]

    def compute_rotor_forces(self, values: Values) -> FloatArray:
        """Return each rotor's thrust per vehicle mass, as (windows, rotors)."""
        speeds = np.vstack([_filter_motors(one, values["motor_lag_s"], values["offset_s"]) for one in self.recordings])
        idle, expo = values["idle_fraction"], values["thrust_expo"]
        return values["max_force"] * (idle + (1 - idle) * (self.windows @ (speeds * (1 - expo + expo * speeds))))

    def predict_force(self, values: Values) -> FloatArray:
        air = self.body_velocity - self.to_body[..., :2] @ (values["wind_north"], values["wind_east"])
        linear, quadratic = ([values[f"{kind}_drag.{axis}"] for axis in range(3)] for kind in ("linear", "quadratic"))
        force = -(self.windows @ (air * (linear + quadratic * abs(air)))) + (values["bias_0"], values["bias_1"], 0)
        force[:, 2] -= self.compute_rotor_forces(values).sum(axis=1)
        return force

    def compare(
        self, names: Sequence[str], unit: str, measured: FloatArray, predicted: FloatArray
    ) -> list[ChannelComparison]:
        return [
            ChannelComparison(name, unit, measured[:, axis], predicted[:, axis], self.is_held_out, self.half_window_s)
            for axis, name in enumerate(names)
        ]


def _filter_motors(recording: Recording, lag_s: float, offset_s: float) -> FloatArray:
    """Return the first-order response to the held commands, `offset_s` later."""
    assert recording.motors is not None
    commands, period_s = recording.motors, recording.period_s
    decay = np.exp(-period_s / lag_s)
    speeds = commands[0] + lfilter([0, 1 - decay], [1, -decay], commands - commands[0], axis=0)
    shift, fraction = divmod(-offset_s / period_s, 1)
    rows = np.clip(np.arange(len(commands)) + int(shift), 0, len(commands) - 1)
    return commands[rows] + (speeds[rows] - commands[rows]) * decay**fraction


def fit_airframe(
    recordings: Sequence[Recording], base: VehicleConfig, rotors: Sequence[RotorConfig] | None
) -> PartialFit:
    """Fit for the mass of `base`. Without `rotors`, infer their order on a regular frame of the base's size."""
    data, mass = _MotorData(recordings), base.mass_kg
    forces = _estimate_forces(data, base)
    rotors = rotors or _infer_rotors(data, forces.values, _compute_arm_length(base.rotors))
    rotation_model = _RotationModel(data, base, rotors)
    lag = rotation_model.estimate(forces.values, fits_lag=data.resolves_lag)
    if lag.standard_errors.get("motor_lag_s", np.inf) < forces.standard_errors.get("motor_lag_s", np.inf):
        forces = _estimate_forces(data, base, lag.values["motor_lag_s"])  # the gyroscope shows the lag better
        forces.standard_errors["motor_lag_s"] = lag.standard_errors["motor_lag_s"]
    values, errors = forces.values, forces.standard_errors
    max_thrust = values["max_force"] * mass
    factors = {"thrust_expo": 1.0, "motor_lag_s": 1.0} | {name: mass for name in values if "_drag" in name}
    changes: dict[str, Any] = {name: values[name] * factor for name, factor in factors.items()}
    changes |= {"max_thrust_n": max_thrust, "min_thrust_n": values["idle_fraction"] * max_thrust}
    standard_errors = {name: errors[name] * factor for name, factor in factors.items() if name in errors}
    for key, name, factor in (("max_thrust_n", "max_force", mass), ("min_thrust_n", "idle_fraction", max_thrust)):
        standard_errors |= {key: errors[name] * factor} if name in errors else {}
    names = [f"{axis} specific force" for axis in AXES]
    comparisons = data.compare(names, "m/s^2", data.force, data.predict_force(values))

    rotation = rotation_model.fit_inertia(values)
    return PartialFit(
        changes | rotation.changes, standard_errors | rotation.standard_errors, comparisons + rotation.comparisons
    )


def _estimate_forces(data: _MotorData, base: VehicleConfig, lag_s: float | None = None) -> Estimate:
    rotor_force = base.max_thrust_n / base.mass_kg
    parameters = {
        "max_force": Parameter(rotor_force, 0.1, 100),
        "idle_fraction": Parameter(base.min_thrust_n / base.max_thrust_n, 0, 0.3, 0.01),
        "thrust_expo": Parameter(base.thrust_expo, 0, 1, 0.1),
        "motor_lag_s": Parameter(lag_s or max(base.motor_lag_s, 0.002), *_LAG_RANGE_S),
        "offset_s": data.offset,
    }
    for axis in range(3):
        parameters[f"linear_drag.{axis}"] = Parameter(base.linear_drag[axis] / base.mass_kg, 0, 5, 0.03)
        parameters[f"quadratic_drag.{axis}"] = Parameter(base.quadratic_drag[axis] / base.mass_kg, 0, 2, 0.008)
    parameters |= dict.fromkeys(("wind_north", "wind_east"), Parameter(0, -20, 20, 0.3))
    parameters |= dict.fromkeys(("bias_0", "bias_1"), Parameter(0, -2, 2, 0.2))
    fixed = {"motor_lag_s": parameters.pop("motor_lag_s").default} if lag_s or not data.resolves_lag else {}
    estimate = estimate_parameters(
        lambda values: (data.predict_force(values | fixed) - data.force)[~data.is_held_out], parameters, 0.02
    )
    return Estimate(estimate.values | fixed, estimate.standard_errors)


class _RotationModel:
    """Each axis's angular acceleration per torque is a factor on that of the base, scaled to the rotors' size."""

    def __init__(self, data: _MotorData, base: VehicleConfig, rotors: Sequence[RotorConfig]) -> None:
        self._data, self._vehicle = data, base.model_copy(update={"rotors": tuple(rotors)})
        self._inertia = (
            np.array(base.inertia_kgm2) * (_compute_arm_length(rotors) / _compute_arm_length(base.rotors)) ** 2
        )
        self._effectiveness = self._vehicle.compute_effectiveness()[1:].T * base.mass_kg / self._inertia

    def estimate(self, force_values: Values, fits_lag: bool = False) -> Estimate:
        """Return `force_values` with the rotation's parameters. One that explains too little is not identified."""
        data, parameters = self._data, dict.fromkeys(_ROTATIONS, Parameter(1, 0.01, 100))
        parameters["yaw_inertia_ratio"] = Parameter(self._inertia[2] / self._inertia[:2].sum(), 0.2, 2)
        parameters["offset_s"] = data.offset
        if fits_lag:
            parameters["motor_lag_s"] = Parameter(force_values["motor_lag_s"], *_LAG_RANGE_S)
        estimate = estimate_parameters(
            lambda values: (self._predict(force_values | values) - data.angular_acceleration)[~data.is_held_out],
            parameters,
            noise_floor=0.02,
        )
        values, errors = force_values | estimate.values, estimate.standard_errors
        explained = [comparison.compute_errors(held_out=False)[1] for comparison in self._make_comparisons(values)]
        rejected = {
            name for name, fraction in zip(_ROTATIONS, explained, strict=True) if not fraction >= _MIN_EXPLAINED
        }
        if {"roll", "pitch"} <= rejected:
            rejected.add("motor_lag_s")
        if {"roll", "pitch"} & rejected or errors.get("yaw_inertia_ratio", 1) > 0.03:
            rejected.add("yaw_inertia_ratio")
        values |= {name: parameter.default for name, parameter in parameters.items() if name in rejected}
        return Estimate(values, {name: error for name, error in errors.items() if name not in rejected})

    def fit_inertia(self, force_values: Values) -> PartialFit:
        estimate = self.estimate(force_values)
        values, inertia = estimate.values, self._compute_inertia(estimate.values)
        torque_per_thrust = float(self._vehicle.torque_per_thrust_m * values["yaw"] * inertia[2] / self._inertia[2])
        keys = {"roll": "inertia_kgm2.0", "pitch": "inertia_kgm2.1", "yaw_inertia_ratio": "inertia_kgm2.2"}
        keys["yaw"] = "torque_per_thrust_m"
        changes: dict[str, Any] = dict(zip(keys.values(), (*inertia.tolist(), torque_per_thrust), strict=True))
        errors = {
            keys[name]: error / values[name] * changes[keys[name]]
            for name, error in estimate.standard_errors.items()
            if name in keys
        }
        changes["rotors"] = [rotor.model_dump() for rotor in self._vehicle.rotors]
        return PartialFit(changes, errors, self._make_comparisons(values))

    def _compute_inertia(self, values: Values) -> FloatArray:
        roll, pitch = self._inertia[0] / values["roll"], self._inertia[1] / values["pitch"]
        return np.array([roll, pitch, values["yaw_inertia_ratio"] * (roll + pitch)])

    def _predict(self, values: Values) -> FloatArray:
        data, inertia = self._data, self._compute_inertia(values)
        predicted = data.compute_rotor_forces(values) @ self._effectiveness * [values[name] for name in _ROTATIONS]
        predicted += data.rate_products * (inertia[[1, 2, 0]] - inertia[[2, 0, 1]]) / inertia
        for index in range(len(data.recordings)):  # each flight has its own trim, as from the battery's position
            rows = data.log_index == index
            predicted[rows] += (data.angular_acceleration - predicted)[rows].mean(axis=0)
        return predicted

    def _make_comparisons(self, values: Values) -> list[ChannelComparison]:
        names = [f"{name} acceleration" for name in _ROTATIONS]
        return self._data.compare(names, "rad/s^2", self._data.angular_acceleration, self._predict(values))


def _compute_arm_length(rotors: Sequence[RotorConfig]) -> float:
    return float(np.mean([np.hypot(*rotor.at) for rotor in rotors]))


def _infer_rotors(data: _MotorData, force_values: Values, arm_m: float) -> list[RotorConfig]:
    """Assign the motors to the corners of a regular X or + frame, by each one's effect on roll, pitch and yaw."""
    thrusts = data.compute_rotor_forces(force_values)[~data.is_held_out]
    acceleration, count = data.angular_acceleration[~data.is_held_out], thrusts.shape[1]
    differential = thrusts - thrusts.mean(axis=1, keepdims=True)
    differential -= differential.mean(axis=0)
    coefficients = np.linalg.lstsq(differential, acceleration, rcond=1e-3)[0]
    roll, pitch, yaw = (coefficients / (np.linalg.norm(coefficients, axis=0) + 1e-9)).T
    candidates = []
    for first_bearing, preference in ((np.pi / count, 1.0), (0.0, 0.95)):
        bearings = first_bearing + 2 * np.pi * np.arange(count) / count
        scores = np.outer(pitch, np.cos(bearings)) - np.outer(roll, np.sin(bearings))
        corners = linear_sum_assignment(scores, maximize=True)[1]
        candidates.append((preference * scores[range(count), corners].sum(), bearings[corners], corners % 2 == 0))
    _, bearings, is_even = max(candidates, key=lambda candidate: candidate[0])
    is_clockwise = is_even == (yaw[is_even].sum() < 0)
    return [
        RotorConfig(at=(arm_m * np.cos(bearing), arm_m * np.sin(bearing)), clockwise=bool(clockwise))
        for bearing, clockwise in zip(bearings, is_clockwise, strict=True)
    ]
