"""Inspecting and stopping a sweep through its storage, from any machine that can reach the storage."""

import time
from typing import Any

from ...core.errors import SkysweepError
from ..storage import Storage, sweep_storage
from .recording.summary import describe_leaderboard
from .results import rank_stored_settings
from .search.suggestions import format_setting
from .store.lock import has_live_driver, request_stop
from .store.sweep_manifest import MANIFEST, SweepManifest, get_sweep_storage
from .store.sweep_state import SweepState, Trial

_MAX_LISTED_TRIALS = 20
_TRIAL_FIELDS = {
    *("state", "steps", "total_steps", "latest", "score", "values", "seed_offset", "restores", "error", "output")
}


def list_sweep_names() -> list[str]:
    storage = sweep_storage()
    return [name for name in storage.list(recursive=False) if storage.read(f"{name}/{MANIFEST}")]


def list_idle_sweep_names() -> list[str]:
    return [name for name in list_sweep_names() if not has_live_driver(get_sweep_storage(name))]


def get_status(name: str) -> dict[str, Any]:
    storage, manifest = open_sweep(name)
    is_live = has_live_driver(storage)
    state = SweepState.read(storage)
    for trial in state.trials.values():
        if trial.state == "running" and not is_live:
            trial.state = "waiting"
    leaderboard = rank_stored_settings(storage, manifest, state)
    final_state = "interrupted" if state.totals.state == "running" else state.totals.state
    return {
        "name": name,
        "state": "running" if is_live else final_state,
        "error": None if is_live else state.totals.error,
        "counts": state.counts(),
        "steps": state.totals.steps,
        "time_s": state.totals.time_s,
        "trials": [describe_trial(trial, is_live) for trial in state.trials.values()],
        "best": leaderboard[0].summary() if leaderboard else None,
        "verdict": describe_leaderboard([entry.summary() for entry in leaderboard])
        if leaderboard and "sweep" in manifest.config
        else None,
        "storage": storage.uri,
    }


def stop_sweep(name: str, timeout_s: float = 60) -> dict[str, Any]:
    """Request a graceful shutdown, wait up to `timeout_s` for it, and return the status."""
    storage, _ = open_sweep(name)
    request_stop(storage)
    deadline = time.monotonic() + timeout_s
    while has_live_driver(storage) and time.monotonic() < deadline:
        time.sleep(0.5)
    return get_status(name)


def describe_trial(trial: Trial, is_live: bool) -> dict[str, Any]:
    summary = {"trial": trial.number, "status": trial.status(is_live), "setting": format_setting(trial.values)}
    return summary | trial.model_dump(include=_TRIAL_FIELDS) | {"waits_for": trial.waits_for if is_live else None}


def format_status(status: dict[str, Any]) -> str:
    """Return `status` as text, with running and failed trials first."""
    counts = ", ".join(f"{count} {state}" for state, count in status["counts"].items()) or "no trials yet"
    lines = [f"{status['name']}: {status['state']}; {counts}; {status['steps']:,} steps in {status['time_s']:.0f} s"]
    lines += filter(None, [status["error"]])
    trials = sorted(status["trials"], key=lambda trial: (trial["state"] != "running", trial["state"] != "failed"))
    for trial in trials[:_MAX_LISTED_TRIALS]:
        score = trial["latest"] if trial["score"] is None else trial["score"]
        steps = f"{trial['steps']:,}/{trial['total_steps']:,}"
        score_text = "" if score is None else f"{score:.4g}"
        note = " ".join(filter(None, [trial["setting"], trial["waits_for"], trial["error"]]))
        lines.append(f"{trial['trial']:>5}  {trial['state']:<8}  {steps:>17}  {score_text:>8}  {note}".rstrip())
    if len(trials) > _MAX_LISTED_TRIALS:
        lines.append(f"and {len(trials) - _MAX_LISTED_TRIALS} more")
    if best := status["best"]:
        lines.append(status.get("verdict") or f"score: {best['mean']:.4g}")
    return "\n".join(lines)


def open_sweep(name: str) -> tuple[Storage, SweepManifest]:
    storage = get_sweep_storage(name)
    if (manifest := SweepManifest.read(storage)) is None:
        raise SkysweepError(f"{name}: no such sweep in {sweep_storage().uri}; check the name and SKYSWEEP_STORAGE")
    return storage, manifest
