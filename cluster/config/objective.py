"""The metric that a sweep optimises, and its direction."""

from dataclasses import dataclass
from typing import Literal

from ...agents.trial import TrialConfig
from .sweep import SweepSettings


@dataclass(frozen=True)
class Objective:
    final_metric: str  # ranks settings
    progress_metric: str  # read by schedulers during training
    mode: Literal["max", "min"] = "max"

    @classmethod
    def from_config(cls, trial: TrialConfig, sweep: SweepSettings) -> Objective:
        """Pair an evaluation metric such as `eval/X` with `train/X`. A training metric serves both purposes."""
        mode = sweep.mode or "max"
        if sweep.metric is None or sweep.metric == trial.final_metric:
            return cls(trial.final_metric, trial.progress_metric, mode)
        namespace, _, name = sweep.metric.partition("/")
        if namespace != trial.final_metric.partition("/")[0]:
            return cls(sweep.metric, sweep.metric, mode)
        return cls(sweep.metric, f"{trial.progress_metric.partition('/')[0]}/{name}", mode)

    @property
    def sign(self) -> int:
        """The factor that makes a higher value better."""
        return 1 if self.mode == "max" else -1

    @property
    def is_training_metric(self) -> bool:
        """Whether a trial's score is the last value that it reported in training."""
        return self.final_metric == self.progress_metric
