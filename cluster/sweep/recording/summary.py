"""Results as text: the outcome of a sweep, and the Markdown descriptions of runs in MLflow."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from ...tracking.event_log import to_mlflow_name
from ..search.comparison import MAX_SEED_COUNT
from ..search.ranking import LeaderboardEntry, is_fraction
from ..search.suggestions import format_setting
from ..store.sweep_state import Trial
from .tournament_report import describe_rating

Row = dict[str, Any]  # a `LeaderboardEntry.summary()`
_MAX_ROWS, _MAX_FAILURES = 10, 3
_MAX_DESCRIPTION_LENGTH = 3500  # MLflow stores 5,000 characters, and users append their own notes
_EARLY_STOP_MESSAGES = {"pruned": "The scheduler ended it early.", "cut": "The sweep's budget ended it early."}


def describe_leaderboard(rows: Sequence[Row]) -> str:
    """Describe a leaderboard. The leader wins only if its lead over every other setting is significant."""
    best, competitors = rows[0], rows[1:]
    name, score = best["setting"], f"{'a mean of ' * (best['seeds'] > 1)}{best['mean']:.4g}"
    if not competitors:
        interval = f" (95% interval {format_interval(best['interval'])})" if best["interval"] else ""
        return f"The only setting with a score, {name}, has {score}{interval}."
    if tie_count := sum(row["rank"] == 1 for row in competitors):
        return f"No winner: {tie_count + 1} settings tie at {best['mean']:.4g}. The first is {name}."
    if not (undecided := _find_undecided(competitors, "interval")):
        return f"The winner is {name}, with {score}. It beats {_describe_lead(competitors[0], 'interval')}."
    advice = _suggest_seed_count(best, undecided)
    if not _find_undecided(undecided, "episode_interval"):
        lead = _describe_lead(undecided[0], "episode_interval")
        return f"{name} leads with {score}, and as trained here it clearly beats {lead}. {advice}"
    if not undecided[0]["comparison"]["interval"]:
        return f"{name} leads with {score}, which may be chance. {advice}"
    others = f", and {len(undecided) - 1} more may be as good" if undecided[1:] else ""
    return f"No clear winner: {name} has {score}. It leads {_describe_lead(undecided[0], 'interval')}{others}. {advice}"


def _find_undecided(competitors: Sequence[Row], interval_key: str) -> list[Row]:
    return [row for row in competitors if (row["comparison"][interval_key] or [0])[0] <= 0]


def _describe_lead(competitor: Row, interval_key: str) -> str:
    comparison = competitor["comparison"]
    basis = "episodes" if interval_key == "episode_interval" else "seeds"
    interval = format_interval(comparison[interval_key])
    return f"{competitor['setting']} by {comparison['difference']:.3g} (95% interval over {basis} {interval})"


def _suggest_seed_count(best: Row, undecided: Sequence[Row]) -> str:
    if not (best["complete"] and undecided[0]["complete"]):
        return "Seeds are missing, so the order may change."
    if best["seeds"] == 1:
        return "One seed cannot show whether retraining would give the same order; set sweep.seeds=3 to test that."
    if (seed_count := undecided[0]["comparison"]["seeds_needed"]) is None:
        return f"Even {MAX_SEED_COUNT} seeds would probably not separate the two."
    return f"About {seed_count} seeds (sweep.seeds={seed_count}) would decide whether that lead holds on retraining."


def describe_confirmation(best: Row) -> str:
    if best["confirmed"] is None:
        return ""
    return f"On fresh episodes, which had no part in choosing it, it scored {best['confirmed']:.4g}."


def get_run_name(sweep_name: str, trial_number: int) -> str:
    return f"{sweep_name}-{trial_number:04d}"


def format_interval(interval: Sequence[float] | None) -> str:
    return "{:.3g} to {:.3g}".format(*interval) if interval else ""


def describe_metric(entry: LeaderboardEntry) -> str:
    return f"Ranked by {entry.metric}, {'highest' if entry.sign > 0 else 'lowest'} first."


def describe_entry(entry: LeaderboardEntry) -> str:
    """Return the `note` column of a leaderboard."""
    states = sorted({trial.state for trial in entry.trials} - {"finished"})
    return ", ".join(states + ["seeds missing"] * (not entry.is_complete))


def group_failures(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Return the failed trials of each setting that has any."""
    by_setting = defaultdict(list)
    for trial in trials:
        if trial.state == "failed":
            by_setting[trial.setting].append(trial)
    return list(by_setting.values())


def count_failures(failures: Sequence[Sequence[Trial]]) -> str:
    count = sum(map(len, failures))
    return f"{count:,} trial{'s' * (count > 1)} failed." if count else ""


def describe_sweep(
    name: str, entries: Sequence[LeaderboardEntry], trials: Iterable[Trial], notes: Sequence[str]
) -> str:
    """Return the parent run's description. MLflow collapses all but its first lines, so those have the result."""
    rows, failures = [entry.summary() for entry in entries], group_failures(trials)
    lead = ["**No trial has a score.**", count_failures(failures)]
    if rows:
        lead = [
            f"**{_escape_markdown(describe_leaderboard(rows))}**",
            describe_confirmation(rows[0]),
            count_failures(failures),
        ]
        lead += [
            _escape_markdown(describe_metric(entries[0])),
            f"Its best run is {_format_run_link(name, rows[0]['trial'])}.",
        ]
    lines = [" ".join(filter(None, [*lead, *notes])), ""]
    for first, *_ in failures[:_MAX_FAILURES]:
        setting, error = format_setting(first.values)[:100], (first.error or "")[:150]
        lines += [
            f"Failed: {_escape_markdown(setting)} ({_format_run_link(name, first.number)}): {_escape_markdown(error)}",
            "",
        ]
    table = [["rank", "setting", "mean", "95% interval", "note"]]  # more columns push MLflow's sidebar out of view
    for entry, row in zip(entries[:_MAX_ROWS], rows, strict=False):
        cells = f"{entry.mean:.4g}", format_interval(row["interval"]), describe_entry(entry)
        table.append([str(entry.rank), entry.label, *cells])
    header, *body = (f"| {'&emsp;| '.join(map(_escape_markdown, cells))} |" for cells in table)
    lines += [header, "|:--" * len(table[0]) + "|", *body] if body else []
    while len(lines) > 1 and len("\n".join(lines)) > _MAX_DESCRIPTION_LENGTH:
        lines.pop()
    return "\n".join(lines).rstrip()


def describe_model(name: str, entry: LeaderboardEntry, seed: int) -> str:
    """Return the description of the model version of `entry`'s best trial. It has only facts that cannot change."""
    trial = entry.trials[0]
    return _escape_markdown(
        f"{get_run_name(name, trial.number)}: {entry.label}, seed {seed}. This model's own {entry.metric} is "
        f"{trial.score:.4g} (tag skysweep.score). The tag skysweep.mean is its setting's mean over all seeds."
    )


def describe_run(trial: Trial, metric: str, summary: Mapping[str, Any]) -> str:
    """Return a trial's description. `summary` is its latest evaluation report, and any key may be absent."""
    evaluation = summary.get("evaluation")
    evaluation = evaluation if isinstance(evaluation, Mapping) else {}
    score = _describe_score(trial, metric, evaluation)
    setting = f"Setting: {_escape_markdown(format_setting(trial.values))}." if trial.values else ""
    if trial.state == "failed" or trial.is_open:
        state = {
            "failed": f"**Failed at step {trial.steps:,}:** {_escape_markdown((trial.error or '')[:500])}",
            "running": "**Training is in progress.**",
            "waiting": f"**Stopped** with a checkpoint at step {trial.saved_steps:,} of {trial.total_steps:,}. "
            "Run the same command to resume.",
        }[trial.state]
        earlier = "" if trial.score is None else f"At step {trial.output_steps or trial.steps:,}: {score}"
        return "  \n".join(filter(None, [state, earlier, setting]))
    steps, selected = f"Trained for {trial.steps:,} steps", summary.get("kept_env_steps")
    steps += (
        f"; the model is that of step {selected:,}." if isinstance(selected, int) and selected != trial.steps else "."
    )
    details = " ".join(filter(None, [steps, _EARLY_STOP_MESSAGES.get(trial.state), setting]))
    return "  \n".join(filter(None, [describe_rating(trial), score, _describe_outcomes(evaluation), details]))


def format_curve_link(trial: Trial, metric: str) -> str:
    """Return a link to the chart of `metric`, which MLflow's alphabetical order puts after every evaluation metric."""
    return f"Training curve: [{_escape_markdown(metric)}](run:{trial.number}/{quote(to_mlflow_name(metric), '')})"


def _format_run_link(sweep_name: str, trial_number: int) -> str:
    """Return a link that matches `event_log.RUN_LINK`."""
    return f"[{_escape_markdown(get_run_name(sweep_name, trial_number))}](run:{trial_number})"


def _describe_score(trial: Trial, metric: str, evaluation: Mapping[str, Any]) -> str:
    if trial.score is None:
        return "**It has no score.**"
    spec = ".1%" if is_fraction(metric, [trial.score]) else ".4g"
    text = f"**{'Success rate' if metric == 'eval/success_rate' else _escape_markdown(metric)}: {trial.score:{spec}}**"
    if trial.episodes:
        text += f" of {trial.episodes:,} episodes"
        if interval := evaluation.get("interval"):
            text += f" (95% interval {interval[0]:{spec}} to {interval[1]:{spec}})"
    confirmed = "" if trial.confirmed_score is None else f" On fresh episodes: {trial.confirmed_score:{spec}}."
    return f"{text}.{confirmed}"


def _describe_outcomes(evaluation: Mapping[str, Any]) -> str:
    outcomes = evaluation.get("outcomes")
    items = outcomes.items() if isinstance(outcomes, Mapping) else ()
    fractions = {name: value for name, value in items if isinstance(value, int | float) and 0 < value < math.inf}
    if not fractions or max(fractions.values()) > 1:
        return ""
    names = sorted(fractions, key=lambda name: -fractions[name])
    listed = ", ".join(f"{_escape_markdown(name)} {fractions[name]:.1%}" for name in names)
    return f"Outcomes of the individual UAVs: {listed}."


def _escape_markdown(text: str) -> str:
    """Replace Markdown syntax with character references. An underscore inside a word is not syntax."""
    special = r"[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)"
    return re.sub(special, lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
