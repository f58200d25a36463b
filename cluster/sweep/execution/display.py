"""Progress on standard error: live bars on a terminal, plain lines in a log."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from ...progress import LOG_INTERVAL_S
from ..search.suggestions import format_setting
from ..store.sweep_state import SweepState, Trial

_MAX_BARS = 12


class Display:
    def __init__(self, metric: str, quiet: bool = False) -> None:
        self._metric = metric
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[state]}", markup=False),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed_at = time.monotonic()
        self._tracking_error: str | None = None

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def log(self, line: str) -> None:
        self._console.print(line)

    def show_tracking_error(self, error: str | None) -> None:
        if bool(error) != bool(self._tracking_error):
            self.log(
                f"{error} (results wait in the spool)" if error else "MLflow is reachable again, and is being updated"
            )
        self._tracking_error = error

    def show_progress(self, state: SweepState, trial_count: int | None) -> None:
        active = (trial for trial in state.trials.values() if trial.state == "running" or trial.waits_for)
        running = list(active)[:_MAX_BARS]
        rows = {
            self._format_title(trial): (trial.steps, trial.total_steps or None, self._format_status(trial))
            for trial in running
        }
        if trial_count != 1:
            counts = state.counts()
            ended_count = sum(count for name, count in counts.items() if name not in ("waiting", "running"))
            states = ", ".join(f"{count} {name}" for name, count in counts.items())
            rows = {"trials": (ended_count, trial_count, states + (f" of {trial_count}" if trial_count else ""))} | rows
        if self._console.is_terminal:
            self._draw_bars(rows)
        elif time.monotonic() - self._printed_at >= LOG_INTERVAL_S:
            self._printed_at = time.monotonic()
            for title, (_, _, status) in rows.items():
                self.log(f"{title}: {status}")

    def _draw_bars(self, rows: dict[str, tuple[int, int | None, str]]) -> None:
        for title in self._tasks.keys() - rows.keys():
            self._bars.remove_task(self._tasks.pop(title))
        for title, (completed, total, status) in rows.items():
            if title not in self._tasks:
                self._tasks[title] = self._bars.add_task(title, total=total, completed=completed, state=status)
            self._bars.update(self._tasks[title], total=total, completed=completed, state=status)
        self._bars.refresh()

    @staticmethod
    def _format_title(trial: Trial) -> str:
        return f"trial {trial.number} {format_setting(trial.values):.50}".strip()

    def _format_status(self, trial: Trial) -> str:
        if trial.waits_for:
            return trial.waits_for
        if trial.steps == 0:
            return "starting, or sampling its first batch"
        latest = "" if trial.latest is None else f", {self._metric} {trial.latest:.3g}"
        evaluating = ", evaluating" if trial.pruned or trial.steps >= trial.total_steps else ""
        return f"{trial.steps:,} of {trial.total_steps:,} steps{latest}{evaluating}"
