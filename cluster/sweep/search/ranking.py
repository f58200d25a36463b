"""Ranking settings by their mean score over seeds."""

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ..store.sweep_state import Trial
from .comparison import compare_settings
from .suggestions import format_setting
from .tournament import WIN_RATE, list_rated

_FRACTION_SUFFIXES = ("_rate", "accuracy", "map50")  # of metrics whose values lie between 0 and 1


@dataclasses.dataclass(frozen=True)
class LeaderboardEntry:
    trials: list[Trial]  # the scored seeds of one setting, best first
    is_complete: bool  # every seed has a score
    is_fraction: bool = False
    sign: int = 1  # -1 if lower scores are better
    metric: str = ""  # of which the scores are values
    rank: int = 1  # equal for settings with equal means
    leader: LeaderboardEntry | None = None  # the first entry of the leaderboard; None in that entry

    @property
    def scores(self) -> list[float]:
        return [trial.score for trial in self.trials if trial.score is not None]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def label(self) -> str:
        return format_setting(self.trials[0].values) or "as configured"

    @property
    def interval(self) -> list[float] | None:
        """The 95% interval of `mean`. For a success rate it includes the episodes' interval, which one seed has too."""
        bounds = interval(self.scores) or []
        if self.is_fraction and all(trial.episodes for trial in self.trials):
            bounds += compute_binomial_interval(self.mean, sum(trial.episodes for trial in self.trials))
        if bounds and self.is_fraction:
            return [max(min(bounds), 0.0), min(max(bounds), 1.0)]
        return bounds or None

    def summary(self) -> dict[str, Any]:
        confirmed_scores = [trial.confirmed_score for trial in self.trials if trial.confirmed_score is not None]
        return {
            "rank": self.rank,
            "setting": self.label,
            "values": self.trials[0].values,
            "metric": self.metric,
            "mean": self.mean,
            "interval": self.interval,
            "seeds": len(self.trials),
            "complete": self.is_complete,
            "confirmed": statistics.fmean(confirmed_scores) if confirmed_scores else None,
            "trial": self.trials[0].number,
            "comparison": self.leader and compare_settings(self.leader.trials, self.trials, self.sign),
        }


def rank_settings(
    trials: Iterable[Trial], seed_count: int, metric: str = "", mode: Literal["max", "min"] = "max"
) -> list[LeaderboardEntry]:
    """Return the settings, best first. Incomplete settings come last, because their mean has survivorship bias.

    The name `metric` determines whether intervals are clipped to [0, 1]. After a tournament the entries hold copies of
    the trials, whose scores are their win rates.
    """
    trials = list(trials)
    if rated := list_rated(trials):
        trials, metric = [_copy_with_win_rate(trial) for trial in rated], WIN_RATE
    sign, by_setting = 1 if mode == "max" else -1, defaultdict(list)
    scored = [trial for trial in trials if trial.score is not None and trial.state != "failed"]
    for trial in sorted(scored, key=lambda trial: -sign * (trial.score or 0)):
        by_setting[trial.setting].append(trial)
    is_bounded = is_fraction(metric, [trial.score or 0 for trial in scored])
    entries = [
        LeaderboardEntry(seeds, len(seeds) >= seed_count, is_bounded, sign, metric) for seeds in by_setting.values()
    ]
    entries.sort(key=lambda entry: (not entry.is_complete, -sign * entry.mean, entry.trials[0].setting))
    for index in range(1, len(entries)):
        previous, entry = entries[index - 1 : index + 1]
        is_tie = previous.is_complete == entry.is_complete and math.isclose(previous.mean, entry.mean, rel_tol=1e-12)
        entries[index] = dataclasses.replace(entry, rank=previous.rank if is_tie else index + 1, leader=entries[0])
    return entries


def _copy_with_win_rate(trial: Trial) -> Trial:
    fields = {"score": trial.win_rate, "episodes": trial.tournament_episodes}
    return trial.model_copy(update=fields | {"episode_successes": "", "confirmed_score": None})


def is_fraction(metric: str, scores: Iterable[float]) -> bool:
    return metric.endswith(_FRACTION_SUFFIXES) and all(0 <= score <= 1 for score in scores)


def interval(scores: Sequence[float]) -> list[float] | None:
    """Return Student's 95% interval for the mean of `scores`, or None for a single score."""
    if len(scores) < 2:
        return None
    from scipy.special import stdtrit

    margin = float(stdtrit(len(scores) - 1, 0.975)) * statistics.stdev(scores) / len(scores) ** 0.5
    return [statistics.fmean(scores) - margin, statistics.fmean(scores) + margin]


def compute_binomial_interval(success_rate: float, episode_count: int) -> list[float]:
    """Return the Clopper-Pearson 95% interval."""
    from scipy.special import betaincinv

    successes, failures = success_rate * episode_count, (1 - success_rate) * episode_count
    low = float(betaincinv(successes, failures + 1, 0.025)) if successes else 0.0
    return [low, float(betaincinv(successes + 1, failures, 0.975)) if failures else 1.0]
