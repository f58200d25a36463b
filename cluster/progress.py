"""Progress of one task on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import time
from typing import Self

LOG_INTERVAL_S = 10  # between progress lines in a log


class ProgressBar:
    def __init__(self, title: str, total: int | None = None, quiet: bool = False) -> None:
        from rich import console, progress  # deferred, so that `--help` stays fast

        self._title, self._console = title, console.Console(stderr=True, quiet=quiet, highlight=False)
        is_live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = progress.Progress(console=self._console, transient=True, disable=not is_live)
        self._task = self._bar.add_task(title, total=total)
        self._completed, self._total = 0, total
        self._printed_at: float | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:  # otherwise rich leaves an empty line in the log
            self._bar.stop()

    def advance(self, count: int = 1, total: int | None = None) -> None:
        self.show(self._completed + count, total)

    def show(self, done: int, total: int | None = None) -> None:
        """A task that ends within `LOG_INTERVAL_S` of its first update prints no line."""
        self._completed, self._total, now = done, total or self._total, time.monotonic()
        self._bar.update(self._task, completed=done, total=self._total)
        if self._printed_at is None:
            self._printed_at = now
        elif self._bar.disable and now - self._printed_at >= LOG_INTERVAL_S:
            self._printed_at = now
            self._console.print(f"{self._title}: {done:,}" + (f" of {self._total:,}" if self._total else ""))
