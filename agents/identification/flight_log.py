"""A flight log's signals, as recorded and on a uniform time grid.

World vectors are north, east and down, body vectors are forward, right and down, and all units are SI.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d
from scipy.spatial.transform import Rotation, Slerp

from ...core.arrays import BoolArray, FloatArray
from ...core.errors import SkysweepError
from ...envs.config.control_mode import ControlMode
from ...envs.config.vehicle_config import GRAVITY, RotorConfig

MIN_AIRBORNE_S = 4.0
MAX_DURATION_S = 4 * 3600.0
_MAX_GAP_S = 0.3  # between the samples of a measurement
_SETPOINT_TIMEOUT_S = 3.0
_GROUND_MARGIN_S = 1.0  # excludes take-off and the impact of landing


@dataclass(frozen=True)
class Signal:
    time_s: FloatArray  # (samples,), increasing
    values: FloatArray  # (samples, channels)

    @classmethod
    def from_samples(cls, time_s: FloatArray, values: FloatArray, keep_nan: bool = False) -> Self | None:
        """Sort by time, and drop repeated times and rows that are not finite. Return None if under two remain."""
        time_s, values = np.asarray(time_s, float), np.asarray(values, float)
        is_finite = np.isfinite(time_s) & np.isfinite(values).all(axis=1)
        is_kept = np.isfinite(time_s) if keep_nan else is_finite
        unique_times, indices = np.unique(time_s[is_kept], return_index=True)
        return cls(unique_times, values[is_kept][indices]) if len(indices) > 1 and is_finite.sum() > 1 else None

    @property
    def period_s(self) -> float:
        return float(np.median(np.diff(self.time_s)))

    def interpolate(self, time_s: FloatArray) -> FloatArray:
        return np.column_stack([np.interp(time_s, self.time_s, channel) for channel in self.values.T])

    def compute_interval_means(self, edges_s: FloatArray) -> FloatArray:
        """Return the mean between consecutive `edges_s` of a signal that holds each value until its next sample."""
        times = np.concatenate([[self.time_s[0] - 1e3], self.time_s[1:], [self.time_s[-1] + 1e3]])
        areas = self.values * np.diff(times)[:, None]
        integral = Signal(times, np.vstack([np.zeros_like(areas[:1]), areas.cumsum(axis=0)]))
        return np.diff(integral.interpolate(edges_s), axis=0) / np.diff(edges_s)[:, None]

    def get_latest(self, time_s: FloatArray) -> FloatArray:
        return self.values[np.maximum(np.searchsorted(self.time_s, time_s, side="right") - 1, 0)]

    def is_available(self, time_s: FloatArray, max_age_s: float) -> BoolArray:
        """Return where the latest sample is finite and at most `max_age_s` old."""
        latest = np.searchsorted(self.time_s, time_s, side="right") - 1
        is_recent = (latest >= 0) & (time_s - self.time_s[latest] <= max_age_s)
        return is_recent & np.isfinite(self.values[latest]).all(axis=1)


@dataclass(frozen=True)
class FlightLog:
    name: str
    attitude: Signal | None  # quaternions, with w last
    velocity: Signal | None
    rates: Signal | None = None
    specific_force: Signal | None = None
    motors: Signal | None = None  # commands in 0..1
    # Velocity, or roll and pitch, or body rates. NaN marks a time without that setpoint.
    setpoints: dict[ControlMode, Signal] = field(default_factory=dict)
    rotors: tuple[RotorConfig, ...] | None = None  # from the autopilot's parameters
    preset: str = "generic"  # supplies what the log cannot identify, unless the user names another vehicle


@dataclass(frozen=True)
class Recording:
    """A log on a uniform time grid. `is_fitted` and `is_held_out` partition its airborne samples."""

    log: FlightLog
    time_s: FloatArray
    attitude: Rotation
    velocity: FloatArray
    rates: FloatArray
    specific_force: FloatArray
    motors: FloatArray | None  # each row is the mean command until the next row's time
    is_fitted: BoolArray
    is_held_out: BoolArray

    @property
    def period_s(self) -> float:
        return float(self.time_s[1] - self.time_s[0])

    def hold_out(self, fraction: float) -> Self:
        """Return a copy in which the last `fraction` of the airborne samples is held out."""
        is_airborne = self.is_fitted | self.is_held_out
        is_late = is_airborne.cumsum() > (1 - fraction) * is_airborne.sum()
        return replace(self, is_fitted=is_airborne & ~is_late, is_held_out=is_airborne & is_late)


def resample_log(log: FlightLog) -> Recording:
    """Put `log` on a uniform grid, derive the measurements that it lacks, and find its airborne samples."""
    if log.attitude is None or log.velocity is None:
        raise SkysweepError(f"{log.name}: has no {'velocity' if log.attitude else 'attitude'}; the fit needs it")
    if log.motors is None and not log.setpoints:
        raise SkysweepError(f"{log.name}: has neither motor commands nor setpoints; the fit needs one of them")
    measured = [signal for signal in (log.attitude, log.velocity, log.rates, log.specific_force, log.motors) if signal]
    start_s, end_s = max(one.time_s[0] for one in measured), min(one.time_s[-1] for one in measured)
    if not MIN_AIRBORNE_S <= end_s - start_s <= MAX_DURATION_S:
        raise SkysweepError(
            f"{log.name}: its signals overlap for {max(end_s - start_s, 0):.4g} s; expected {MIN_AIRBORNE_S:g} to "
            f"{MAX_DURATION_S:g} s, with times in seconds"
        )
    period_s = float(np.clip((log.motors or log.velocity).period_s, 0.004, 0.01))
    time_s = start_s + period_s * np.arange(int((end_s - start_s) / period_s))
    attitude = Slerp(log.attitude.time_s, Rotation.from_quat(log.attitude.values))(time_s)
    velocity = log.velocity.interpolate(time_s)
    rates = log.rates.interpolate(time_s) if log.rates else _compute_body_rates(attitude, period_s)
    if log.specific_force:
        force = log.specific_force.interpolate(time_s)
    else:
        force = attitude.inv().apply(np.gradient(velocity, period_s, axis=0) - (0, 0, GRAVITY))
    motors = log.motors.compute_interval_means(np.append(time_s, time_s[-1] + period_s)) if log.motors else None

    is_unusable = ~np.all([one.is_available(time_s, max(_MAX_GAP_S, 3 * one.period_s)) for one in measured], axis=0)
    if motors is None:
        is_unusable |= ~np.any([find_setpoint_samples(one, time_s) for one in log.setpoints.values()], axis=0)
    else:
        is_unusable |= _find_ground_samples(motors, force, velocity, rates, period_s)
    is_airborne = ~maximum_filter1d(is_unusable, 2 * round(_GROUND_MARGIN_S / period_s) + 1)
    if (airborne_s := is_airborne.sum() * period_s) < MIN_AIRBORNE_S:
        raise SkysweepError(f"{log.name}: has {airborne_s:.1f} s of flight; expected at least {MIN_AIRBORNE_S:g} s")
    return Recording(log, time_s, attitude, velocity, rates, force, motors, is_airborne, np.zeros_like(is_airborne))


def find_setpoint_samples(setpoint: Signal, time_s: FloatArray) -> BoolArray:
    return setpoint.is_available(time_s, _SETPOINT_TIMEOUT_S)


def _compute_body_rates(attitude: Rotation, period_s: float) -> FloatArray:
    rates = (attitude[:-2].inv() * attitude[2:]).as_rotvec() / (2 * period_s)
    return np.pad(rates, ((1, 1), (0, 0)), mode="edge")


def _find_ground_samples(
    motors: FloatArray, force: FloatArray, velocity: FloatArray, rates: FloatArray, period_s: float
) -> BoolArray:
    """A vehicle is on the ground if it stays slow and feels 1 g although its motors are well below hover."""
    window = round(0.3 / period_s)
    command, speed = uniform_filter1d(motors.mean(axis=1), window), np.linalg.norm(velocity, axis=1)
    is_moving = ((speed > 0.5) | (np.linalg.norm(rates, axis=1) > 0.3)) & (command > 0.02)
    hover_command = np.median(command[is_moving]) if is_moving.any() else command.max()
    measures_gravity = abs(np.linalg.norm(uniform_filter1d(force, window, axis=0), axis=1) / GRAVITY - 1) < 0.12
    is_supported = measures_gravity & (speed < 1) & (command <= max(0.75 * hover_command, 0.02))
    return maximum_filter1d(minimum_filter1d(is_supported, window), window)
