"""Fitting the controller to setpoints, by flying the logged setpoints on the model and comparing the response."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import FloatArray
from ...envs.config.control_mode import ControlMode
from ...envs.config.vehicle_config import MAX_DELAY_S, VehicleConfig
from ...envs.dynamics import columns as col
from ...envs.dynamics.fleet import Fleet
from ...envs.geometry.transforms import to_world
from ...envs.layouts.layout import Layout
from .airframe import PartialFit
from .estimation import ChannelComparison, Parameter, Values, estimate_parameters
from .flight_log import Recording, Signal, find_setpoint_samples

_UP = np.array([1, 1, -1.0])
# The simulation's step, a segment's length, and the warm-up at its start that is not scored, in seconds.
_TIMING = {
    ControlMode.VELOCITY: (0.05, 20.0, 4.0),
    ControlMode.ATTITUDE: (0.02, 4.0, 0.4),
    ControlMode.BODY_RATE: (0.01, 2.0, 0.2),
}
_CHANNELS = {
    ControlMode.VELOCITY: (col.VELOCITY, ("north velocity", "east velocity", "up velocity"), "m/s"),
    ControlMode.ATTITUDE: (col.ROLL, ("roll", "pitch"), "rad"),
    ControlMode.BODY_RATE: (col.RATES, ("roll rate", "pitch rate", "yaw rate"), "rad/s"),
}
_WITHOUT_DELAY_AND_HEADING_LOOP = {
    "action_delay_s": 0,
    "controller.heading_gain": 0,
    "controller.max_heading_rate_dps": 1e4,
}
_TILT_WEIGHT = 2.0  # m/s per radian; the tilt shows the inner loop's lag, which the velocity hardly does


class _Segments:
    """Stretches of flight under one mode's setpoints. Each is a world of one fleet, started from the logged state."""

    def __init__(self, recordings: Sequence[Recording], mode: ControlMode) -> None:
        self.mode, (self.step_s, length_s, warm_up_s) = mode, _TIMING[mode]
        self.step_count, warm_up = round(length_s / self.step_s), round(warm_up_s / self.step_s)
        commands, states, is_fitted, is_held_out = [], [], [], []
        for recording in recordings:
            if not (setpoint := recording.log.setpoints.get(mode)):
                continue
            time_s = np.arange(recording.time_s[0], recording.time_s[-1], self.step_s)
            nearest = np.round((time_s - time_s[0]) / recording.period_s).astype(int)
            is_usable = (recording.is_fitted | recording.is_held_out)[nearest] & find_setpoint_samples(setpoint, time_s)
            all_states = _sample_states(recording, time_s)
            for first, end in np.flatnonzero(np.diff(is_usable, prepend=False, append=False)).reshape(-1, 2):
                for start in range(first, end - warm_up - 1, self.step_count - warm_up):
                    steps = start + np.arange(self.step_count + 1)
                    rows, is_scored = np.minimum(steps, end - 1), (steps > start + warm_up) & (steps < end)
                    commands.append(np.nan_to_num(setpoint.get_latest(time_s[rows[:-1]] + self.step_s / 2)))
                    states.append(all_states[rows])
                    is_fitted.append(is_scored & recording.is_fitted[nearest[rows]])
                    is_held_out.append(is_scored & recording.is_held_out[nearest[rows]])
        self.states, self.is_fitted, self.is_held_out = np.array(states), np.array(is_fitted), np.array(is_held_out)
        self._setpoints = self._arrange_setpoints(np.array(commands)) if commands else np.zeros(0)

    def _arrange_setpoints(self, commands: FloatArray) -> FloatArray:
        """Return the logged setpoints (segments, steps, k) as the fleet's (steps, segments, 1, 4)."""
        setpoints = np.zeros((*commands.shape[:2], 4))
        setpoints[..., : commands.shape[2]] = commands * _UP if self.mode == ControlMode.VELOCITY else commands
        return np.ascontiguousarray(setpoints.swapaxes(0, 1)[:, :, None])

    def _infer_yaw_command(self, vehicle: VehicleConfig) -> FloatArray:
        """Few logs have the yaw command. Return the one (segments, steps) under which the model turns as logged."""
        rate, controller = self.states[..., col.RATES + 2], vehicle.controller
        command = rate[:, :-1] + np.diff(rate) / (1 - np.exp(-controller.rate_gain[2] * self.step_s))
        cos_tilt = np.cos(self.states[:, 1:, col.ROLL : col.YAW]).prod(axis=-1)
        return command / np.maximum(cos_tilt, 0.3) if controller.kind == "cascade" else command

    def simulate(self, vehicle: VehicleConfig) -> FloatArray:
        """Return the model's states, shaped like `states`."""
        setpoints = self._setpoints
        fleet = Fleet(len(self.states), 1, self.step_s, [vehicle.changed(_WITHOUT_DELAY_AND_HEADING_LOOP)])
        for world in range(len(self.states)):
            fleet.reset(world, Layout(np.zeros((1, 3)), np.zeros((0, 0)), np.zeros(3)))
        fleet.state[:, 0, : col.FORCE] = self.states[:, 0]
        if self.mode != ControlMode.VELOCITY:
            setpoints[..., 3] = vehicle.hover_thrust
        if self.mode != ControlMode.BODY_RATE:
            setpoints[:, :, 0, 3 if self.mode == ControlMode.VELOCITY else 2] = self._infer_yaw_command(vehicle).T
        predicted, modes, flying = self.states.copy(), np.array([self.mode]), np.ones(fleet.shape, bool)
        for step, setpoint in enumerate(setpoints):
            fleet.control(modes, setpoint, flying)
            predicted[:, step + 1] = fleet.state[:, 0, : col.FORCE]
        # Delaying the response equals delaying the command, and varies smoothly with the delay, as the solver needs.
        lag, fraction = divmod(vehicle.action_delay_s / self.step_s, 1)
        later, earlier = (np.maximum(np.arange(self.step_count + 1) - int(lag) - extra, 0) for extra in (0, 1))
        predicted[..., col.YAW] = np.unwrap(predicted[..., col.YAW])
        return (1 - fraction) * predicted[:, later] + fraction * predicted[:, earlier]


def _sample_states(recording: Recording, time_s: FloatArray) -> FloatArray:
    """Return the first FORCE columns of a fleet's state at `time_s`, with zeros for the position."""
    angles = np.unwrap(recording.attitude.as_euler("xyz"), axis=0)
    columns = np.hstack([np.zeros_like(angles), recording.velocity * _UP, angles, recording.rates])
    states = Signal(recording.time_s, columns).interpolate(time_s)
    states[:, col.ROLL : col.RATES] = (states[:, col.ROLL : col.RATES] + np.pi) % (2 * np.pi) - np.pi
    return states


def fit_response(
    recordings: Sequence[Recording], vehicle: VehicleConfig, mode: ControlMode, known_keys: set[str]
) -> PartialFit | None:
    """Fit the controller's stage for `mode`, apart from `known_keys`. Return None without enough such setpoints."""
    segments = _Segments(recordings, mode)
    if segments.is_fitted.sum() * segments.step_s < 2:
        return None
    first, names, unit = _CHANNELS[mode]

    def select_outputs(states: FloatArray) -> FloatArray:
        states = states[segments.is_fitted]
        outputs = states[:, first : first + len(names)]
        if mode != ControlMode.VELOCITY:
            return outputs
        return np.hstack(
            [outputs, _TILT_WEIGHT * to_world(states[:, [col.PITCH, col.ROLL]] * (-1, 1), states[:, col.YAW])]
        )

    measured_outputs = select_outputs(segments.states)

    def compute_residuals(values: Values) -> FloatArray:
        return select_outputs(segments.simulate(vehicle.changed(values))) - measured_outputs

    parameters = {key: one for key, one in _list_parameters(segments, vehicle).items() if key not in known_keys}
    estimate = estimate_parameters(compute_residuals, parameters, noise_floor=0.005)
    is_scored = segments.is_fitted | segments.is_held_out
    measured, predicted = segments.states[is_scored], segments.simulate(vehicle.changed(estimate.values))[is_scored]
    comparisons = [
        ChannelComparison(
            name, unit, measured[:, at], predicted[:, at], segments.is_held_out[is_scored], segments.step_s
        )
        for at, name in enumerate(names, first)
    ]
    return PartialFit(estimate.values, estimate.standard_errors, comparisons)


def _list_parameters(segments: _Segments, vehicle: VehicleConfig) -> dict[str, Parameter]:
    controller = vehicle.controller
    if segments.mode == ControlMode.BODY_RATE:
        return {f"controller.rate_gain.{i}": Parameter(gain, 0.5, 200) for i, gain in enumerate(controller.rate_gain)}
    parameters = {"controller.attitude_gain": Parameter(controller.attitude_gain, 0.5, 40)}
    if segments.mode == ControlMode.ATTITUDE:
        return parameters
    parameters["action_delay_s"] = Parameter(vehicle.action_delay_s, 0, MAX_DELAY_S, 0.02)
    for index in range(2):
        parameters[f"controller.velocity_gain.{index}"] = Parameter(controller.velocity_gain[index], 0.1, 40)
        integral_gain = controller.velocity_integral_gain[index]
        parameters[f"controller.velocity_integral_gain.{index}"] = Parameter(integral_gain, 0, 40, 0.2)
    # A limit that the model does not reach has no gradient, so each search starts near the measured peak.
    states = segments.states[segments.is_fitted]
    peak_tilt = float(np.clip(np.degrees(abs(states[:, col.ROLL : col.YAW]).max()), 5, 79))
    parameters["controller.max_tilt_deg"] = Parameter(controller.max_tilt_deg, 5, 80, initial=peak_tilt)
    if controller.kind != "cascade":
        return parameters
    velocity = segments.states[..., col.VELOCITY : col.ROLL]
    acceleration = (velocity[:, 5:] - velocity[:, :-5])[segments.is_fitted[:, 5:]] / (5 * segments.step_s)
    for index, magnitude in enumerate((np.hypot(*acceleration[:, :2].T), abs(acceleration[:, 2]))):
        peak = max(float(np.percentile(magnitude, 90)), 0.5)
        peak_climb = max(float(((1, -1)[index] * states[:, col.VELOCITY + 2]).max()), 0.3)
        for name, *search in (
            ("max_acceleration_mps2", 0.2, 40, 0, peak),
            ("max_jerk_mps3", 0.5, 400, 0, 3 * peak),
            ("max_climb_mps", 0.2, 200, 0, 0.95 * peak_climb),
        ):
            parameters[f"controller.{name}.{index}"] = Parameter(getattr(controller, name)[index], *search)
    return parameters
