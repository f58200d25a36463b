"""The return value of `train` and `sweep`."""

import atexit
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import SkysweepError
from ..config import Experiment
from ..storage import open_storage

if TYPE_CHECKING:
    import pandas as pd

    from ..sweep.run import SweepResult


class Results:
    """A single run or a sweep. It reads the sweep's own storage, so it works while MLflow is unavailable."""

    def __init__(self, record: SweepResult, experiment: Experiment) -> None:
        self.record = record  # what `skysweep sweep --json` prints
        self.config = experiment.trial  # before the sweep's changes
        self.metric: str = record.best["metric"] if record.best else experiment.objective.final_metric  # of `score`
        self.name: str = record.name
        self.state: str = record.state
        self._storage = open_storage(record.storage)

    def __repr__(self) -> str:
        score = "" if self.score is None else f", {self.metric} {self.score:.4g}"
        return f"<Results of {self.name}: {self.state}, {len(self.record.trials)} trial(s){score}>"

    @property
    def score(self) -> float | None:
        """The value of `metric`. In a sweep, its mean over the seeds of the best setting."""
        return self.record.best["mean"] if self.record.best else None

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, by its number, with a column `config/KEY` for each dimension of the sweep."""
        from ..sweep.results import trials_frame

        return trials_frame(self._storage)

    @property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each setting, the best first. `low` and `high` bound the 95% interval of its `mean`."""
        import pandas as pd

        columns = ["rank", "setting", "mean", "low", "high", "seeds", "confirmed", "trial"]
        rows = self.record.leaderboard
        rows = [row | dict(zip(("low", "high"), row["interval"] or (), strict=False)) for row in rows]
        return pd.DataFrame(rows, columns=columns)

    def curves(self, metrics: str | Collection[str] | None = None) -> pd.DataFrame:
        """Return a row for each logged value, with the columns `trial`, `metric`, `step`, `value` and `setting`."""
        from ..sweep.results import curves_frame

        curves = curves_frame(self._storage, [metrics] if isinstance(metrics, str) else metrics)
        return curves.assign(setting=curves.trial.map({row["trial"]: row["setting"] for row in self.record.trials}))

    def report(self, trial: int | None = None) -> dict[str, Any]:
        """Return the final report of `trial`, by default the best, as `skysweep train --json` prints it."""
        from ..sweep.results import read_summary

        return read_summary(self._storage, self._get_output_directory(trial))

    def model(self, trial: int | None = None) -> Path:
        """Return the `model/` directory of `trial`, by default the best. From S3 it is a temporary copy."""
        stored = self._storage / f"{self._get_output_directory(trial)}/model"
        if not stored.list():
            raise SkysweepError(f"{stored.uri}: is missing; name the run instead, which fetches its model from MLflow")
        scratch = tempfile.mkdtemp(prefix="skysweep-model-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        return stored.get_local_copy(Path(scratch))

    def _get_output_directory(self, number: int | None) -> str:
        outputs = {trial["trial"]: trial["output"] for trial in self.record.trials}
        if number is None and not self.record.best and len(outputs) > 1:
            raise SkysweepError(f"{self.name}: no trial has a score, so none is the best; name one by its number")
        if number is None:
            number = self.record.best["trial"] if self.record.best else 0
        if not outputs.get(number):
            raise SkysweepError(f"{self.name}: has no finished trial {number}; see its `trials`")
        return str(outputs[number])
