"""The driver's main loop and its graceful shutdown."""

import functools
import math
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol, Self

from ...tracking.sync_process import SyncProcess
from ..store.lock import SweepLock
from .display import Display
from .driver import Driver

_SHUTDOWN_TIMEOUT_S = 25  # for trials to save; Kubernetes allows 30 by default
_DISPLAY_INTERVAL_S = 0.5


class Executor(Protocol):
    def run_attempts(self, on_tick: Callable[[], None]) -> None:
        """Run some or all of the driver's requests, and call `on_tick` several times a second."""

    def close(self) -> None:
        """Kill the running attempts, so that `run_attempts` returns."""


class ShutdownHandler:
    """The first SIGINT or SIGTERM requests a graceful shutdown. A second SIGINT raises `KeyboardInterrupt`."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, _: FrameType | None) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = self.signal or number


class DriverLoop:
    def __init__(
        self, driver: Driver, lock: SweepLock, sync_process: SyncProcess, display: Display, shutdown: ShutdownHandler
    ) -> None:
        self._driver, self._journal, self._lock = driver, driver.journal, lock
        self._sync_process, self._display, self._shutdown = sync_process, display, shutdown
        self._ticked_at, self._displayed_at, self._shutdown_deadline = 0.0, 0.0, math.inf

    def run(self, executor: Executor) -> None:
        """Run until every trial has ended or `driver.is_shutting_down`."""
        driver = self._driver
        driver.recorder.record_sweep_start()
        self._journal.ledger.totals.state = "running"
        self._journal.flush()
        self._ticked_at = time.monotonic()
        while not driver.is_shutting_down and driver.has_work():
            executor.run_attempts(functools.partial(self._on_tick, executor))
        if driver.fatal_error:
            raise driver.fatal_error

    def _on_tick(self, executor: Executor) -> None:
        now, state = time.monotonic(), self._journal.ledger
        state.totals.time_s, self._ticked_at = state.totals.time_s + now - self._ticked_at, now
        if self._driver.fatal_error:
            raise self._driver.fatal_error
        if self._shutdown.signal or self._lock.stop_requested:
            self._advance_shutdown(executor, now)
        self._journal.flush_if_due()
        if now - self._displayed_at >= _DISPLAY_INTERVAL_S:
            self._displayed_at = now
            self._display.show_progress(state, self._driver.sweep.trial_count)
            self._display.show_tracking_error(self._sync_process.status.error)

    def _advance_shutdown(self, executor: Executor, now: float) -> None:
        if not self._driver.is_shutting_down:
            self._display.log("Stopping: trials are saving their checkpoints. Press Ctrl-C again to exit immediately.")
            self._driver.is_shutting_down, self._shutdown_deadline = True, now + _SHUTDOWN_TIMEOUT_S
        if now > self._shutdown_deadline or not self._driver.has_unsaved_steps():
            executor.close()
