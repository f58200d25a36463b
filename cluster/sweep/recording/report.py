"""A sweep's `report.html`: leaderboard, tournament, failures, curves, parameter importance and plots."""

import csv
import io
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ....agents.config.rl_trial import RlTrialConfig
from ....core.spreadsheet import escape_formula
from ...config import Experiment
from ...config.sweep import VARIANT
from ...reporting import html
from ...reporting.charts import draw_curves, draw_importance, draw_panel
from ...storage import Storage
from ...tracking.event_log import BEST_TRIAL, PARENT, Entry, to_mlflow_name
from ..results import read_points
from ..search.ranking import LeaderboardEntry, rank_settings
from ..search.space import Space
from ..search.suggestions import format_setting
from ..search.tournament import list_rated
from ..store.sweep_state import Journal, Trial
from . import summary
from .importance import compute_importance, is_full_grid
from .summary import get_run_name
from .tournament_report import build_match_table, build_rating_table, build_win_rate_matrix

_MAX_PLOTTED_SETTINGS, _MAX_MATRIX_TRIALS = 8, 12
_EXPANDED_ROWS, _MAX_ROWS = 10, 100


@dataclass
class _Section:
    elements: list[str] = field(default_factory=list)  # HTML
    files: dict[str, bytes] = field(default_factory=dict)  # stored beside the page


def publish_report(name: str, experiment: Experiment, storage: Storage, journal: Journal) -> None:
    """Store the report as the parent run's artifacts. Register the best model unless the sweep was stopped."""
    space, state, objective = Space(experiment), journal.ledger, experiment.objective
    trials = state.trials.values()
    if not (entries := rank_settings(trials, space.sweep.seeds, objective.final_metric, objective.mode)):
        return
    plotted = _select_plotted(entries)
    sections = [
        _build_leaderboard(name, entries, trials),
        _build_tournament(experiment, trials),
        _build_failures(name, trials),
        _build_curves(objective.progress_metric, storage, state.segments, plotted),
        _build_importance(space, entries),
        _build_gallery(name, storage, plotted),
    ]
    directory = f"report-{state.totals.steps}-{uuid.uuid4().hex[:6]}"
    page = html.render_page(name, [element for section in sections for element in section.elements])
    storage.write(f"{directory}/report.html", page)
    for file_name, content in (item for section in sections for item in section.files.items()):
        storage.write(f"{directory}/{file_name}", content)
    journal.log(Entry(run=PARENT, folder=directory))
    config = experiment.configure(entries[0].trials[0].values)
    has_model = isinstance(config, RlTrialConfig) and not getattr(config, "script", None)
    if has_model and state.totals.state != "stopped":
        journal.log(_build_registry_entry(name, experiment, entries[0]))


def _build_registry_entry(name: str, experiment: Experiment, best: LeaderboardEntry) -> Entry:
    trial, metric = best.trials[0], best.metric
    seed = experiment.trial.seed + trial.seed_offset
    tags = {"setting": best.label, "seed": seed, "metric": metric, "mode": experiment.objective.mode}
    tags |= {"score": trial.score, "mean": float(f"{best.mean:.12g}"), "confirmed": trial.confirmed_score}
    return Entry(
        run=PARENT,
        tags={BEST_TRIAL: str(trial.number)},
        team=f"{trial.output}/model",
        team_note=summary.describe_model(name, best, seed),
        team_tags={f"skysweep.{key}": str(value) for key, value in tags.items() if value is not None},
    )


def _select_plotted(entries: list[LeaderboardEntry]) -> list[LeaderboardEntry]:
    """Select the best setting of each variant first, and then the others by rank."""
    leaders = {entry.trials[0].values.get(VARIANT): index for index, entry in reversed(list(enumerate(entries)))}
    indices = list(dict.fromkeys([*sorted(leaders.values()), *range(len(entries))]))
    return [entries[index] for index in sorted(indices[:_MAX_PLOTTED_SETTINGS])]


def _build_leaderboard(name: str, entries: list[LeaderboardEntry], trials: Iterable[Trial]) -> _Section:
    rows, metric = [entry.summary() for entry in entries], entries[0].metric
    header = ["rank", "setting", f"mean {metric}", "95% low", "95% high", "seeds", "each seed", "note", "best run"]
    body = []
    for entry, row in zip(entries, rows, strict=True):
        bounds = [f"{bound:.4g}" for bound in row["interval"] or ()] or ["", ""]
        scores = " ".join(f"{score:.4g}" for score in entry.scores)
        cells = [f"{entry.mean:.4g}", *bounds, str(row["seeds"]), scores, summary.describe_entry(entry)]
        body.append([str(entry.rank), entry.label, *cells, get_run_name(name, row["trial"])])
    lead = [
        summary.describe_leaderboard(rows),
        summary.describe_confirmation(rows[0]),
        summary.count_failures(summary.group_failures(trials)),
    ]
    elements = [html.render_paragraph(" ".join(filter(None, lead)), "lead"), html.render_heading("Leaderboard")]
    elements.append(html.render_paragraph(summary.describe_metric(entries[0])))
    elements.append(html.render_table(header, body[:_EXPANDED_ROWS]))
    if collapsed := body[_EXPANDED_ROWS:_MAX_ROWS]:
        elements.append(html.render_details(f"The next {len(collapsed)}", html.render_table(header, collapsed)))
    if len(rows) > _MAX_ROWS:
        elements.append(html.render_paragraph(f"All {len(rows):,} settings are in leaderboard.csv."))
    return _Section(elements, {"leaderboard.csv": _encode_csv([header, *body])})


def _build_tournament(experiment: Experiment, trials: Iterable[Trial]) -> _Section:
    rated = sorted(list_rated(trials), key=lambda trial: -(trial.win_rate or 0))
    if not (rated and isinstance(experiment.trial, RlTrialConfig)):
        return _Section()
    home_group = next(group.name for group in experiment.trial.policy_groups if group.is_trained)
    episode_count, shown = experiment.settings.tournament.episodes, rated[:_MAX_MATRIX_TRIALS]
    ratings, matrix = build_rating_table(rated), build_win_rate_matrix(shown)
    rating_caption = f"Each trial played the same opponents from both sides, in {rated[0].tournament_episodes:,} "
    rating_caption += "episodes. A rating is in Elo points above those opponents, and its interval covers the episodes."
    matrix_caption = f"The win rate of each row's {home_group} against each column's other groups, over "
    matrix_caption += f"{episode_count:,} episodes. All trials and matches are in ratings.csv and matches.csv."
    elements = [html.render_heading("Tournament"), html.render_paragraph(rating_caption)]
    elements += [html.render_table(ratings[0], ratings[1 : 1 + len(shown)]), html.render_paragraph(matrix_caption)]
    elements.append(html.render_table(matrix[0], matrix[1:]))
    return _Section(
        elements, {"ratings.csv": _encode_csv(ratings), "matches.csv": _encode_csv(build_match_table(rated))}
    )


def _encode_csv(rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([escape_formula(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _build_failures(name: str, trials: Iterable[Trial]) -> _Section:
    rows = [
        [
            f"{len(failed)} failed",
            format_setting(failed[0].values),
            get_run_name(name, failed[0].number),
            failed[0].error or "",
        ]
        for failed in summary.group_failures(trials)[:_MAX_ROWS]
    ]
    table = html.render_table(["trials", "setting", "first run", "error"], rows)
    return _Section([html.render_heading("Failed settings"), table] if rows else [])


def _build_curves(metric: str, storage: Storage, segment_count: int, entries: list[LeaderboardEntry]) -> _Section:
    metrics = dict.fromkeys([to_mlflow_name(metric), "train/success_rate", "train/return", "train/episode_steps"])
    trial_numbers = {trial.number for entry in entries for trial in entry.trials}
    points: dict[str, dict[int, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for trial_number, name, step, value in read_points(storage, segment_count, metrics, trial_numbers):
        points[name][trial_number].append((step, value))
    panels = {
        name: [[points[name][trial.number] for trial in entry.trials] for entry in entries]
        for name in metrics
        if name in points
    }
    if not panels:
        return _Section()
    labels = [f"{entry.rank}. {entry.label}" for entry in entries]
    caption = "Each line is a setting's mean over seeds, in a band from its lowest seed to its highest."
    charts = [html.render_image(draw_panel(name, panel), name) for name, panel in panels.items()]
    elements = [html.render_heading("Curves"), html.render_paragraph(caption), html.render_legend(labels)]
    return _Section([*elements, html.render_grid(charts)], {"curves.png": draw_curves(panels, labels)})


def _build_importance(space: Space, entries: list[LeaderboardEntry]) -> _Section:
    if not (fractions := compute_importance(space, entries)):
        return _Section()
    method = "exact for this grid" if is_full_grid(space, entries) else "estimated by fANOVA"
    caption = f"The fraction of the variance of the {len(entries):,} settings' means that each dimension explains "
    caption += f"alone, {method}. The rest is due to interactions. Every fraction includes the noise in the means."
    image = draw_importance(fractions)
    chart = html.render_image(image, ", ".join(f"{name} {fraction:.0%}" for name, fraction in fractions.items()))
    elements = [html.render_heading("Parameter importance"), html.render_paragraph(caption), html.render_grid([chart])]
    return _Section(elements, {"importance.png": image})


def _build_gallery(name: str, storage: Storage, entries: list[LeaderboardEntry]) -> _Section:
    """Show the plots of each setting's best trial, and also the videos of the first."""
    figures, files = [], {}
    for entry in entries:
        trial = entry.trials[0]
        output = storage / str(trial.output)
        for file_name in output.list(recursive=False):
            if file_name.endswith((".png", ".gif") if entry is entries[0] else ".png"):
                image = files[f"best/{trial.number:04d}-{file_name}"] = output.read(file_name) or b""
                subject = f"{PurePosixPath(file_name).stem} of {get_run_name(name, trial.number)}"
                figures.append(html.render_figure(image, f"{entry.rank}. {entry.label}: {subject}", file_name[-3:]))
    hint = html.render_paragraph("Wide plots scroll sideways.", "narrow-only")
    return _Section([html.render_heading("The best runs"), hint, *figures] if figures else [], files)
