"""Recording a sweep's leaderboard on its parent run: the description, the best trial and the `best/*` metrics."""

import math

from ...tracking.event_log import BEST_TRIAL, NOTE, PARENT, Entry, filter_loggable_metrics, read_entries
from ..results import rank_stored_settings
from ..store.sweep_manifest import SweepManifest, make_missing_sweep_error
from ..store.sweep_state import Journal
from .summary import Row, describe_sweep


def record_leaderboard(journal: Journal) -> None:
    storage, state = journal.storage, journal.ledger
    if (manifest := SweepManifest.read(storage)) is None:
        raise make_missing_sweep_error(storage)
    entries, notes = rank_stored_settings(storage, manifest, state), []
    if state.totals.state != "finished":
        notes.append(f"The sweep is unfinished ({state.totals.state}), so these results may change.")
    if any(name.startswith(f"report-{state.totals.steps}-") for name in storage.list(recursive=False)):
        notes.append("Curves and flights are under **Artifacts**, in `report.html`.")
    sweep_name = storage.uri.rpartition("/")[2]
    tags = {NOTE: describe_sweep(sweep_name, entries, state.trials.values(), notes)}
    tags |= {BEST_TRIAL: str(entries[0].trials[0].number)} if entries else {}
    journal.log(Entry(run=PARENT, tags=tags))
    _record_best_metrics(journal, entries[0].summary() if entries else None)


def _record_best_metrics(journal: Journal, best: Row | None) -> None:
    """MLflow shows the value at the highest step and cannot delete one, so a metric that no longer applies gets NaN."""
    totals, metrics, previous = journal.ledger.totals, {}, {}
    if best:
        scores = {"mean": best["mean"], "confirmed": best["confirmed"]}
        scores |= dict(zip(("low", "high"), best["interval"] or (), strict=False))
        metrics = filter_loggable_metrics({f"best/{key}": score for key, score in scores.items() if score is not None})
    step = totals.steps
    if totals.reported_steps is not None:
        entries = read_entries(journal.storage)
        previous = next(reversed([entry.metrics for entry in entries if entry.run == PARENT and entry.metrics]), {})
        step = max(step, totals.reported_steps + 1)
    previous = filter_loggable_metrics(previous)
    if metrics != previous or (metrics and step == totals.steps):
        totals.reported_steps = step
        journal.log(Entry(run=PARENT, step=step, metrics=dict.fromkeys(previous, math.nan) | metrics))
