"""Reading a sweep's results from its storage, without MLflow."""

import json
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from ..storage import Storage
from ..tracking.event_log import PARENT, read_entries
from .search.ranking import LeaderboardEntry, rank_settings
from .search.suggestions import format_setting
from .store.sweep_manifest import SweepManifest
from .store.sweep_state import SweepState
from .store.trial_files import SUMMARY

if TYPE_CHECKING:
    import pandas as pd

Point = tuple[int, str, int, float]  # trial, metric, step, value
_TRIAL_FIELDS = ("seed_offset", "state", "steps", "score", "confirmed_score", "restores", "error")


def read_summary(storage: Storage, output: str | None) -> dict[str, Any]:
    """Return the trial's report in the directory `output`, or an empty mapping if there is none."""
    return json.loads((output and storage.read(f"{output}/{SUMMARY}")) or "{}")


def read_episode_outcomes(summary: dict[str, Any], metric: str, score: float | None) -> tuple[int, str]:
    """Return the episode count and a "1" or "0" for each episode, or (0, "") unless `score` is their success rate."""
    evaluation = summary.get("evaluation")
    if not (metric.partition("/")[2] == "success_rate" and isinstance(evaluation, dict)) or score is None:
        return 0, ""
    if evaluation.get("success_rate") != score or not isinstance(count := evaluation.get("episodes"), int):
        return 0, ""
    return count, str(evaluation.get("episode_successes", ""))


def read_metric_name(storage: Storage) -> str:
    """Read the ranking metric from the event log, because the trial's class may not be importable on this machine."""
    entries = read_entries(storage)
    return next((entry.tags["skysweep.metric"] for entry in entries if "skysweep.metric" in entry.tags), "")


def rank_stored_settings(storage: Storage, manifest: SweepManifest, state: SweepState) -> list[LeaderboardEntry]:
    seed_count = manifest.config.get("sweep", {}).get("seeds", 1)
    return rank_settings(state.trials.values(), seed_count, read_metric_name(storage), manifest.mode)


def read_points(
    storage: Storage, segment_count: int, metrics: Collection[str] | None = None, trials: Collection[int] | None = None
) -> Iterator[Point]:
    """Yield the logged values of `metrics` and `trials`, by default of all, in log order."""
    for entry in read_entries(storage, segment_count):
        if entry.run != PARENT and (trials is None or int(entry.run) in trials):
            names = entry.metrics if metrics is None else [name for name in metrics if name in entry.metrics]
            yield from ((int(entry.run), name, entry.step, entry.metrics[name]) for name in names)


def trials_frame(storage: Storage) -> pd.DataFrame:
    """Return one row for each trial, indexed by its number, with a column `config/KEY` for each searched key."""
    import pandas as pd

    rows = {
        trial.number: {"setting": format_setting(trial.values)}
        | {name: getattr(trial, name) for name in _TRIAL_FIELDS}
        | {f"config/{key}": value for key, value in trial.values.items()}
        for trial in SweepState.read(storage).trials.values()
    }
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="trial"))


def curves_frame(storage: Storage, metrics: Collection[str] | None = None) -> pd.DataFrame:
    """Return one row for each logged value, with the columns `trial`, `metric`, `step` and `value`."""
    import pandas as pd

    points = read_points(storage, SweepState.read(storage).segments, metrics)
    return pd.DataFrame(points, columns=["trial", "metric", "step", "value"])
