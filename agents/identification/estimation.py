"""Bounded least squares that tells which parameters the data identify."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import correlate

from ...core.arrays import BoolArray, FloatArray

Values = dict[str, float]
RELATIVE_TOLERANCE = 0.15
_MAX_COST_INCREASE = 1.15  # by which a default value may fit worse than an uncertain estimate
_DIFFERENCE_STEP = 0.03  # of a parameter's scale; wide enough to step over the kinks that saturation causes
_OFFSET = 10.0  # keeps scaled variables away from 0, where SciPy's relative finite-difference step vanishes


@dataclass(frozen=True)
class Parameter:
    """It is identified if its standard error is within `tolerance`, or RELATIVE_TOLERANCE of its value."""

    default: float  # used if it is not identified
    low: float
    high: float
    tolerance: float = 0.0
    initial: float | None = None  # where the search starts, if not at `default`

    @property
    def scale(self) -> float:
        return max(abs(self.default if self.initial is None else self.initial), 3 * self.tolerance)


@dataclass(frozen=True)
class Estimate:
    values: Values
    standard_errors: Values  # of the identified parameters only


@dataclass(frozen=True)
class ChannelComparison:
    """A measured quantity beside the model's, over the airborne samples of all logs."""

    name: str
    unit: str
    measured: FloatArray
    predicted: FloatArray
    is_held_out: BoolArray
    period_s: float

    def compute_errors(self, held_out: bool) -> tuple[float, float]:
        """Return the RMSE and the fraction of the variance that the model explains; NaN without samples."""
        if not (rows := self.is_held_out == held_out).any():
            return np.nan, np.nan
        squared_error = np.mean((self.measured[rows] - self.predicted[rows]) ** 2)
        variance = self.measured[rows].var()
        return float(np.sqrt(squared_error)), float(1 - squared_error / variance) if variance > 1e-10 else np.nan


def estimate_parameters(
    compute_residuals: Callable[[Values], FloatArray], parameters: Mapping[str, Parameter], noise_floor: float
) -> Estimate:
    """Minimise the residuals (samples, channels). Fix the least certain parameter until the rest are identified.

    `noise_floor` is the least residual that is assumed, so that a noise-free log does not identify everything.
    """
    values = {name: one.default if one.initial is None else one.initial for name, one in parameters.items()}
    free = dict(parameters)
    values, errors, cost = _run_solver(compute_residuals, values, free, noise_floor)
    while free:
        ratios = {
            name: errors[name] / max(one.tolerance, RELATIVE_TOLERANCE * abs(values[name]), 1e-12)
            for name, one in free.items()
        }
        if ratios[worst := max(ratios, key=ratios.__getitem__)] <= 1:
            break
        solution = _run_solver(compute_residuals, values | {worst: free.pop(worst).default}, free, noise_floor)
        if solution[2] > _MAX_COST_INCREASE * cost:  # the data bound it on one side, and exclude the default
            solution = _run_solver(compute_residuals, values, free, noise_floor)
        values, errors, cost = solution
    return Estimate(values, errors)


def _run_solver(
    compute_residuals: Callable[[Values], FloatArray], values: Values, free: Mapping[str, Parameter], noise_floor: float
) -> tuple[Values, Values, float]:
    """Return the best values, the standard errors of the `free` ones, and the mean squared residual."""
    if not free:
        return values, {}, float(np.mean(compute_residuals(values) ** 2)) + noise_floor**2
    scale, low, high = np.array([(one.scale, one.low, one.high) for one in free.values()]).T
    margin = np.minimum(0.02 * scale, (high - low) / 4)  # the solver stalls if it starts on a bound
    start = np.clip([values[name] for name in free], low + margin, high - margin)

    def decode_variables(variables: FloatArray) -> Values:
        return values | dict(zip(free, (start + scale * (variables - _OFFSET)).tolist(), strict=True))

    result = least_squares(
        lambda variables: compute_residuals(decode_variables(variables)).ravel(),
        np.full(len(free), _OFFSET),
        bounds=((low - start) / scale + _OFFSET, (high - start) / scale + _OFFSET),
        diff_step=_DIFFERENCE_STEP / _OFFSET,
        ftol=1e-4,
        max_nfev=40,
    )
    residuals = compute_residuals(values := decode_variables(result.x))
    # Each channel has its own noise level and correlation time, hence the sandwich estimator.
    variances = np.array([_compute_long_run_variance(channel) for channel in residuals.T]) + noise_floor**2
    information = result.jac.T @ result.jac
    inverse = np.linalg.inv(information + 1e-9 * (1 + information.trace()) * np.eye(len(free)))
    weighted = result.jac * np.tile(variances, len(residuals))[:, None]
    unresolved = np.diag(np.eye(len(free)) - inverse @ information)  # near 1 for a parameter without effect
    errors = scale * np.sqrt(np.diag(inverse @ result.jac.T @ weighted @ inverse).clip(0))
    errors += unresolved.clip(0) * np.maximum(scale, [abs(values[name]) for name in free])
    cost = float(np.mean(residuals**2)) + noise_floor**2
    return values, dict(zip(free, errors.tolist(), strict=True)), cost


def _compute_long_run_variance(residuals: FloatArray) -> float:
    """Return the variance, inflated by the autocorrelation up to the lag where that first turns negative."""
    covariance = correlate(residuals, residuals)[len(residuals) - 1 :] / len(residuals)
    lag_count = np.argmax(np.append(covariance[1:], -1) <= 0) + 1
    return float(2 * covariance[:lag_count].sum() - covariance[0])
