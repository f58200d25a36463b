"""Converting the events of a running sweep to entries of its event log."""

import json
import time
from collections import defaultdict
from typing import Any

from ....agents.trial import TrialConfig
from ...config import Experiment
from ...config.sweep import VARIANT
from ...tracking.event_log import MODEL_STEPS, NOTE, PARENT, Entry, Status, filter_loggable_metrics
from ..results import read_episode_outcomes, read_metric_name, read_summary
from ..search.suggestions import format_setting
from ..store.sweep_manifest import SweepManifest
from ..store.sweep_state import Journal, SweepStatus, Trial
from .leaderboard import record_leaderboard
from .metric_resampling import MetricResampler, clamp_step
from .run_metadata import dump_without_searched_keys, format_params, format_yaml, get_provenance_tags
from .summary import describe_run, format_curve_link, get_run_name
from .tournament_report import compute_tournament_metrics

_RUN_STATUSES: dict[SweepStatus, Status] = {"finished": "FINISHED", "failed": "FAILED"}


class Recorder:
    """MLflow cannot delete a metric value, so a trial's metrics are buffered until a checkpoint covers their step.

    A restore discards the buffer together with the weights that it describes.
    """

    def __init__(self, name: str, experiment: Experiment, journal: Journal) -> None:
        self._name, self._experiment, self._journal = name, experiment, journal
        self._metric = experiment.objective.final_metric
        self._sweep_id = manifest.id if (manifest := SweepManifest.read(journal.storage)) else ""
        self._buffers: dict[int, list[Entry]] = defaultdict(list)
        self._last_metric_names: dict[int, set[str]] = {}
        self._summaries: dict[int, dict[str, Any]] = {}  # cached from a trial's evaluation until its end
        self._resampler = MetricResampler(journal.ledger.trials.values())
        self._resamples = experiment.sweep is not None and experiment.sweep.scheduler != "pbt"

    def record_sweep_start(self) -> None:
        if self._experiment.sweep:
            config, is_resumed = dump_without_searched_keys(self._experiment), self._journal.ledger.segments > 0
            entry = Entry(run=PARENT, tags=self._build_tags(self._name, "sweep"), status="RUNNING")
            entry.params = {} if is_resumed else format_params(config)
            entry.texts = {"config.yaml": format_yaml(config)}
            if is_resumed:
                entry.tags[NOTE] = "**The sweep is running.** Its leaderboard is updated when it ends."
            self._journal.log(entry)

    def record_attempt_start(self, trial: Trial, config: TrialConfig | None) -> None:
        """`config` is None if `trial.values` are invalid."""
        is_sweep = self._experiment.sweep is not None
        name, role = (get_run_name(self._name, trial.number), "trial") if is_sweep else (self._name, "single")
        tags = self._build_tags(name, role) | {"skysweep.total_steps": str(trial.total_steps)}
        data = config.model_dump(mode="json") | {"kind": self._experiment.kind} if config else trial.values
        entry = Entry(run=str(trial.number), tags=tags, texts={"config.yaml": format_yaml(data)}, status="RUNNING")
        if trial.starts == 0:
            entry.params, entry.metrics = format_params(data), self._get_pbt_metrics(trial)
            entry.tags |= self._build_setting_tags(trial)
        entry.tags |= self._build_note(trial.model_copy(update={"state": "running"}))
        self._buffers.pop(trial.number, None)
        if trial.recorded_steps is None:
            trial.recorded_steps = trial.logged_steps
        if not trial.curve_stride:
            trial.curve_steps = trial.recorded_steps
        self._journal.log(entry)

    def record_restore(self, trial: Trial) -> None:
        cause = trial.error or "the sweep was started again"
        details = f"from step {trial.saved_steps}, having reached {trial.logged_steps}: {cause}"
        tags = {"skysweep.restores": str(trial.restores), f"skysweep.restore.{trial.restores}": details}
        tags |= {"skysweep.error": ""} if trial.error else {}
        self._journal.log(Entry(run=str(trial.number), tags=tags))

    def record_copy(self, trial: Trial, donor: Trial) -> None:
        self.record_checkpoint(trial)
        metrics = self._get_pbt_metrics(trial) | {"pbt/copied_from": donor.number}
        texts, tags = {"pbt.json": json.dumps(trial.copies, indent=2)}, self._build_setting_tags(trial)
        self._journal.log(Entry(run=str(trial.number), step=trial.steps, metrics=metrics, texts=texts, tags=tags))

    def record_progress(self, trial: Trial, metrics: dict[str, float]) -> None:
        buffer, time_ms = self._buffers[trial.number], int(time.time() * 1000)
        if trial.steps > (buffer[-1].step if buffer else trial.recorded_steps or 0):
            buffer.append(Entry(run=str(trial.number), time_ms=time_ms, step=trial.steps, metrics=metrics))
        self.record_checkpoint(trial)

    def record_checkpoint(self, trial: Trial) -> None:
        self._flush_metrics(trial, trial.saved_steps)

    def record_evaluation(self, trial: Trial, metrics: dict[str, float]) -> None:
        self._flush_metrics(trial, trial.steps)
        logged_names = self._last_metric_names.get(trial.number, set())
        entry = Entry(run=str(trial.number), step=clamp_step(trial, trial.steps), folder=trial.output)
        entry.metrics = {name: value for name, value in metrics.items() if name not in logged_names}
        summary = self._summaries[trial.number] = read_summary(self._journal.storage, trial.output)
        trial.episodes, trial.episode_successes = read_episode_outcomes(summary, self._metric, trial.score)
        selected_steps = summary.get("kept_env_steps")
        entry.tags = {MODEL_STEPS: str(selected_steps if isinstance(selected_steps, int) else trial.steps)}
        self._journal.log(entry)

    def record_confirmation(self, trial: Trial, metrics: dict[str, float]) -> None:
        entry = Entry(run=str(trial.number), step=clamp_step(trial, trial.steps), tags=self._build_note(trial))
        entry.metrics = filter_loggable_metrics(
            {f"confirm/{name.removeprefix('eval/')}": value for name, value in metrics.items()}
        )
        self._journal.log(entry)

    def record_rating(self, trial: Trial) -> None:
        step, metrics = clamp_step(trial, trial.steps), compute_tournament_metrics(trial)
        self._journal.log(Entry(run=str(trial.number), step=step, metrics=metrics, tags=self._build_note(trial)))

    def record_trial_end(self, trial: Trial, traceback: str | None = None) -> None:
        """A trial that diverged is never resumed, so its curves are complete. Any other may repeat its last steps."""
        self._flush_metrics(trial, trial.steps if trial.diverged else trial.saved_steps)
        entry = _build_end_entry(trial)
        entry.tags |= self._build_note(trial)
        entry.texts = {"error.txt": traceback} if traceback else {}
        if buffer := self._buffers.pop(trial.number, None):
            rows = (json.dumps({"step": buffered.step} | buffered.metrics) for buffered in buffer)
            entry.texts["metrics_since_checkpoint.txt"] = "\n".join(rows)
        self._last_metric_names.pop(trial.number, None)
        self._resampler.reset(trial)
        self._journal.log(entry)

    def _flush_metrics(self, trial: Trial, max_step: int) -> None:
        buffer = self._buffers[trial.number]
        while buffer and buffer[0].step <= max_step:
            entry = buffer.pop(0)
            trial.recorded_steps, self._last_metric_names[trial.number] = entry.step, set(entry.metrics)
            by_step = {entry.step: entry.metrics}
            if self._resamples:
                by_step = self._resampler.resample(trial, entry.step, entry.metrics)
            for step, metrics in by_step.items():
                self._journal.log(Entry(run=entry.run, time_ms=entry.time_ms, step=step, metrics=metrics))

    def _build_note(self, trial: Trial) -> dict[str, str]:
        summary = self._summaries.pop(trial.number, None)
        summary = read_summary(self._journal.storage, trial.output) if summary is None else summary
        link = format_curve_link(trial, self._experiment.objective.progress_metric)
        return {NOTE: f"{describe_run(trial, self._metric, summary)}  \n{link}"}

    def _build_tags(self, run_name: str, role: str) -> dict[str, str]:
        return get_provenance_tags() | {
            "mlflow.runName": run_name,
            "skysweep.sweep": self._name,
            "skysweep.role": role,
            "skysweep.kind": self._experiment.kind,
            "skysweep.metric": self._metric,
            "skysweep.state": "running",
        }

    def _build_setting_tags(self, trial: Trial) -> dict[str, str]:
        """`skysweep.group` is equal only for the seeds of one setting of one sweep."""
        setting = format_setting(trial.values)
        tags = {
            "skysweep.group": " ".join(filter(None, [self._name, setting, f"({self._sweep_id[:4]}-{trial.setting})"]))
        }
        tags |= {"skysweep.setting": setting} if trial.values else {}
        return tags | ({"skysweep.variant": trial.values[VARIANT]} if VARIANT in trial.values else {})

    def _get_pbt_metrics(self, trial: Trial) -> dict[str, float]:
        """MLflow's params are immutable, so the values that PBT changes are also logged as metrics."""
        if self._experiment.settings.scheduler != "pbt" and not trial.copies:
            return {}
        return filter_loggable_metrics(
            {f"pbt/{key}": value for key, value in trial.values.items() if isinstance(value, int | float)}
        )


def record_end(journal: Journal, has_parent: bool, state: SweepStatus, error: str | None = None) -> None:
    """Record the final status of every run and the parent's leaderboard. This needs no code of the trial's kind."""
    sweep_state, storage = journal.ledger, journal.storage
    journal.flush()
    metric = read_metric_name(storage)
    tags = {"skysweep.state": state} | ({"skysweep.error": error or ""} if error or sweep_state.totals.error else {})
    sweep_state.totals.state, sweep_state.totals.error = state, error
    for trial in sweep_state.trials.values():
        if trial.is_open and trial.starts:
            trial.state = "waiting"
            journal.mark_changed(trial)
            entry = _build_end_entry(trial)
            entry.tags[NOTE] = describe_run(trial, metric, read_summary(storage, trial.output))
            journal.log(entry)
    if has_parent:
        record_leaderboard(journal)
        journal.log(Entry(run=PARENT, tags=tags, status=_RUN_STATUSES.get(state, "KILLED")))
    journal.flush()


def _build_end_entry(trial: Trial) -> Entry:
    tags = {"skysweep.state": trial.state} | ({"skysweep.error": trial.error} if trial.error else {})
    return Entry(run=str(trial.number), tags=tags, status=trial.status(sweep_is_live=False))
