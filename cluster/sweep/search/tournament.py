"""The pairings and the win rates of a tournament among a sweep's self-play trials.

Every trial plays each member of one panel twice, once from each side. A trial stores its home matches.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from ..store.sweep_state import Trial

WIN_RATE = "tournament/win_rate"


def list_entrants(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that have a final model, or an empty list if there are fewer than two."""
    entrants = [trial for trial in trials if trial.output_steps is not None and trial.state != "failed"]
    return entrants if len(entrants) > 1 else []


def list_rated(trials: Iterable[Trial]) -> list[Trial]:
    """Return the entrants if each has a win rate for its present model, and otherwise an empty list."""
    entrants = list_entrants(trials)
    return entrants if all(trial.win_rate is not None for trial in entrants) else []


def get_home_win_rate(home: Trial, away: Trial) -> float | None:
    """Return None unless the present models of `home` and `away` have played that match."""
    return home.matches.get(away.output or "")


class Tournament:
    """The panel is the `panel_size` entrants with the highest scores, so the cost is linear in the trial count."""

    def __init__(self, trials: Iterable[Trial], panel_size: int) -> None:
        self.entrants = list_entrants(trials)
        by_score = sorted(self.entrants, key=lambda trial: math.inf if trial.score is None else -trial.score)
        self.panel: Sequence[Trial] = by_score[:panel_size]
        self._panel_numbers = {trial.number for trial in self.panel}

    def list_missing_opponents(self, home: Trial) -> list[Trial]:
        opponents = self.entrants if home.number in self._panel_numbers else self.panel
        return [away for away in opponents if get_home_win_rate(home, away) is None]

    def compute_win_rate(self, trial: Trial) -> float:
        """Return the mean over the panel and both sides. Call it once no opponent is missing."""
        output = str(trial.output)
        return fmean((trial.matches[str(other.output)] + 1 - other.matches[output]) / 2 for other in self.panel)


def compute_rating(win_rate: float, episode_count: int) -> float:
    """Return the Elo performance rating against the panel. Half a win and half a loss are added to keep it finite."""
    win_count = win_rate * episode_count
    return 400 * math.log10((win_count + 0.5) / (episode_count - win_count + 0.5))
