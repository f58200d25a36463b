"""Resampling the curves of a setting's seeds to common steps, because MLflow averages runs only at equal steps."""

from collections.abc import Iterable

from ..store.sweep_state import Trial

Metrics = dict[str, float]
_CURVE_PREFIXES = ("train/", "uav/")  # other metrics, such as throughput, keep the step of their measurement
_STRIDE_TOLERANCE = 1.25  # settings whose update lengths differ by a smaller ratio share a stride
_MAX_STEPS_PER_REPORT = 10


class MetricResampler:
    """The common steps are the multiples of the length of a setting's first update, and `total_steps`.

    A trainer with updates of constant length is therefore logged unchanged.
    """

    def __init__(self, trials: Iterable[Trial]) -> None:
        self._strides = {trial.setting: trial.curve_stride for trial in trials if trial.curve_stride}
        self._previous: dict[int, tuple[int, Metrics]] = {}

    def resample(self, trial: Trial, step: int, metrics: Metrics) -> dict[int, Metrics]:
        """Return the `metrics` measured at `step`, keyed by the step to log. Curves are linearly interpolated."""
        curves = {name: value for name, value in metrics.items() if name.startswith(_CURVE_PREFIXES)}
        others = {name: value for name, value in metrics.items() if name not in curves}
        previous_step, previous = self._previous.get(trial.number, (0, {}))
        self._previous[trial.number] = step, curves
        by_step = {}
        for common_step in self._advance_steps(trial, step):
            weight = min(1, (step - common_step) / max(1, step - previous_step))
            by_step[common_step] = {key: new + weight * (previous.get(key, new) - new) for key, new in curves.items()}
        by_step[step] = by_step.get(step, {}) | others
        return {logged_step: values for logged_step, values in by_step.items() if values}

    def reset(self, trial: Trial) -> None:
        self._previous.pop(trial.number, None)

    def _advance_steps(self, trial: Trial, step: int) -> list[int]:
        """Return the common steps after `trial.curve_steps` up to `step`, and advance `trial.curve_steps`."""
        if trial.setting not in self._strides:
            length = max(1, step - trial.curve_steps)
            similar = (s for s in self._strides.values() if 1 / _STRIDE_TOLERANCE < s / length < _STRIDE_TOLERANCE)
            self._strides[trial.setting] = next(similar, length)
        stride = trial.curve_stride = self._strides[trial.setting]
        end = clamp_step(trial, step)
        steps = list(range((trial.curve_steps // stride + 1) * stride, end + 1, stride)[-_MAX_STEPS_PER_REPORT:])
        steps += [end] if trial.curve_steps < end == trial.total_steps else []
        trial.curve_steps = max([trial.curve_steps, *steps])
        return steps


def clamp_step(trial: Trial, step: int) -> int:
    """Limit `step` to `total_steps` if `trial` is resampled, because each seed overshoots it by a different amount."""
    return min(step, trial.total_steps) if trial.curve_stride and trial.total_steps else step
