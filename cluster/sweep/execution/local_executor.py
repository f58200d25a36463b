"""Running a single trial in a child process, which saves the start-up time of Ray and Tune."""

import contextlib
import time
from collections.abc import Callable

from ...config import Experiment
from ...ray.session import uses_existing_ray
from ...ray.simulators.pool_plan import plan_pool
from .. import resources
from ..failures import Failure
from ..store.trial_files import StallDetector
from .driver import AttemptRequest, Driver
from .worker import TrialAttempt
from .worker_process import WorkerProcess

_POLL_INTERVAL_S = 0.1


def can_run_without_ray(experiment: Experiment) -> bool:
    config = experiment.trial
    if experiment.sweep or experiment.settings.callbacks or config.needs_ray:
        return False
    needs_only_cpus = [set(bundle) for bundle in config.bundles()] == [{"CPU"}]
    return needs_only_cpus and not uses_existing_ray() and plan_pool([config], 1) is None


class LocalExecutor:
    def __init__(self, driver: Driver, process: WorkerProcess, log: Callable[[str], None]) -> None:
        """`process` has been sent `preload_trainer`, and runs the first attempt."""
        self._driver, self._log, self._quiet = driver, log, process.quiet
        self._nodes = [resources.get_private_node(driver.experiment)]
        self._unused_process: WorkerProcess | None = process
        self._is_closed = False

    def run_attempts(self, on_tick: Callable[[], None]) -> None:
        driver = self._driver
        request = driver.pop_request(self._nodes)
        if request is None or (attempt := driver.start_attempt(request)) is None:
            time.sleep(_POLL_INTERVAL_S)
            on_tick()
            return
        with contextlib.closing(self._acquire_process()) as process:
            failure = self._run_attempt(request, attempt, process, on_tick)
        if failure and (notice := driver.on_failure(request, failure)):
            self._log(notice)
        on_tick()

    def close(self) -> None:
        self._is_closed = True

    def _acquire_process(self) -> WorkerProcess:
        process, self._unused_process = self._unused_process, None
        if process is None:
            process = WorkerProcess(self._quiet)
            process.preload_trainer(self._driver.experiment.trial)
        return process

    def _run_attempt(
        self, request: AttemptRequest, attempt: TrialAttempt, process: WorkerProcess, on_tick: Callable[[], None]
    ) -> Failure | None:
        driver = self._driver
        stall_detector = StallDetector(driver.storage, attempt.directory, attempt.stall_timeout_s)
        process.send((driver.storage, attempt.to_bytes()))
        while not self._is_closed:
            try:
                message = process.receive_message(_POLL_INTERVAL_S)
            except ChildProcessError as error:
                return Failure.from_exception(error)
            if isinstance(message, Failure):
                return message
            if message:
                stall_detector.reset_timer()
                command = driver.on_message(request.trial, message)
                if message.completed:
                    return None
                if command := "pause" if driver.is_shutting_down else command:
                    process.send(command)
            elif timeout := stall_detector.check_heartbeat():
                return Failure.from_exception(timeout)
            on_tick()
        driver.requeue_request(request)
        return None
