"""A tournament's results as metrics, and as tables for the report."""

from collections.abc import Sequence

from ..search.ranking import compute_binomial_interval
from ..search.suggestions import format_setting
from ..search.tournament import WIN_RATE, compute_rating, get_home_win_rate
from ..store.sweep_state import Trial

Table = list[list[str]]  # the first row is the header
RATING, RATING_LOW, RATING_HIGH = (f"tournament/rating{suffix}" for suffix in ("", "_low", "_high"))


def compute_tournament_metrics(trial: Trial) -> dict[str, float]:
    """Return the win rate, and the rating with its 95% interval. Matches share no episode, so they are independent."""
    assert trial.win_rate is not None
    win_rates = trial.win_rate, *compute_binomial_interval(trial.win_rate, trial.tournament_episodes)
    ratings = [compute_rating(win_rate, trial.tournament_episodes) for win_rate in win_rates]
    return {WIN_RATE: trial.win_rate} | dict(zip((RATING, RATING_LOW, RATING_HIGH), ratings, strict=True))


def describe_rating(trial: Trial) -> str:
    """Return a Markdown sentence for a trial's description, or an empty string if it has no win rate."""
    if trial.win_rate is None:
        return ""
    win_rate, rating, low, high = compute_tournament_metrics(trial).values()
    return (
        f"**Tournament: won {win_rate:.1%}**, for a rating of {rating:+.0f} (95% interval {low:+.0f} to {high:+.0f})."
    )


def build_rating_table(trials: Sequence[Trial]) -> Table:
    table = [["trial", "setting", "win rate", "rating", "95% low", "95% high"]]
    for trial in trials:
        win_rate, *ratings = compute_tournament_metrics(trial).values()
        table.append(
            [str(trial.number), format_setting(trial.values), f"{win_rate:.3f}", *map(str, map(round, ratings))]
        )
    return table


def build_win_rate_matrix(trials: Sequence[Trial]) -> Table:
    """Return each row's win rate at home against each column. A cell is empty if that match was not played."""
    table = [["trial", "setting", *(f"against {away.number}" for away in trials)]]
    for home in trials:
        win_rates = (get_home_win_rate(home, away) for away in trials)
        table.append(
            [str(home.number), format_setting(home.values), *("" if r is None else f"{r:.3f}" for r in win_rates)]
        )
    return table


def build_match_table(trials: Sequence[Trial]) -> Table:
    """Return a row for each match between the present models of `trials`."""
    numbers = {trial.output: trial.number for trial in trials}
    matches = ((home, output, win_rate) for home in trials for output, win_rate in home.matches.items())
    rows = [
        [str(home.number), str(numbers[output]), f"{rate:.6g}"] for home, output, rate in matches if output in numbers
    ]
    return [["home trial", "away trial", "home win rate"], *rows]
