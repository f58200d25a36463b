"""Stepping, restoring and finishing a trainer, for a sweep's worker and for the standalone trainable."""

import json
from pathlib import Path

from ....agents.trial import SupportsSetSteps, Surroundings, TrialConfig
from ...tracking.event_log import filter_loggable_metrics
from ..store.trial_files import SUMMARY


class TrainerRunner:
    def __init__(self, config: TrialConfig, context: Surroundings) -> None:
        self.trainer, self._total_steps = config.trainer(context), config.total_steps
        self.steps, self.is_trained = 0, False
        self._counts_donor_steps = False

    def restore_checkpoint(self, directory: Path, steps: int, has_copied: bool = False) -> None:
        """Continue at `steps`. With `has_copied`, the count inside the checkpoint may be another trial's."""
        self.trainer.load(directory)
        self.steps = steps
        if isinstance(self.trainer, SupportsSetSteps):
            self.trainer.set_steps(steps)
        else:
            self._counts_donor_steps = has_copied

    def run_iteration(self) -> dict[str, float]:
        progress = self.trainer.step()
        self.steps += int(progress.steps)
        # A trainer with a donor's count reports `done` too early, so that is accepted only once it takes no steps.
        is_done = bool(progress.done) and not (self._counts_donor_steps and progress.steps > 0)
        self.is_trained = is_done or self.steps >= self._total_steps
        return filter_loggable_metrics(progress.metrics)

    def write_output(self, directory: Path) -> dict[str, float]:
        """Evaluate, and write the model and the summary to the new `directory`. Return the final metrics."""
        directory.mkdir()
        summary = self.trainer.finish(directory)
        (directory / SUMMARY).write_text(json.dumps(summary.report, indent=2, default=str))
        return filter_loggable_metrics(summary.metrics)
