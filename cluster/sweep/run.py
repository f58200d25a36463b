"""Running a sweep, from its validation to its report."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import SkysweepError
from ..config import Experiment, load_config
from ..ray.session import check_msgpack, uses_existing_ray
from ..telemetry import disable_telemetry
from ..tracking.event_log import PARENT
from ..tracking.sync_process import SyncProcess
from ..tracking.sync_status import SyncStatus
from . import resources
from .control import describe_trial
from .execution.display import Display
from .execution.driver import Driver
from .execution.driver_loop import DriverLoop, Executor, ShutdownHandler
from .execution.local_executor import LocalExecutor, can_run_without_ray
from .execution.worker_process import WorkerProcess
from .recording.recorder import record_end
from .results import read_summary
from .store.lock import SweepLock
from .store.sweep_manifest import SweepManifest, get_sweep_storage, migrate_experiment, register_sweep
from .store.sweep_state import Journal, SweepStatus
from .validation import validate_experiment

_MAX_LISTED_KEYS = 5


@dataclass(frozen=True)
class SweepResult:
    name: str
    state: SweepStatus
    error: str | None  # why `state` is "failed"
    parent_run_id: str | None  # run ids are None until MLflow has the run
    experiment_id: str | None
    trials: list[dict[str, Any]]
    leaderboard: list[dict[str, Any]]
    best: dict[str, Any] | None  # the leaderboard's first row, with the `report` of its best trial
    storage: str
    tracking_error: str | None  # why MLflow is behind, until `skysweep sync`
    signal: int | None  # that interrupted the sweep


def run_sweep(
    config: Experiment | str | Path,
    name: str | None = None,
    overrides: Sequence[str] = (),
    quiet: bool = False,
    worker_process: WorkerProcess | None = None,
) -> SweepResult:
    """Run a sweep, or resume the one called `name`. A config without a `sweep:` section is a single run.

    `worker_process` is one that the caller started early. It is used if the run needs no Ray, and closed either way.
    """
    disable_telemetry()
    experiment = config if isinstance(config, Experiment) else load_config(config, overrides)
    name = name or experiment.name
    storage = get_sweep_storage(name)
    experiment, migrated_keys = migrate_experiment(storage, experiment)
    check_msgpack()
    with contextlib.ExitStack() as stack:
        worker_process = stack.enter_context(_preload_local_worker(experiment, worker_process, quiet))
        input_paths = validate_experiment(experiment, SweepManifest.read(storage))
        if not uses_existing_ray():  # rejects a trial that cannot fit, before Ray starts
            resources.compute_concurrency(experiment, [resources.get_private_node(experiment)])
        lock, shutdown = stack.enter_context(SweepLock(storage)), stack.enter_context(ShutdownHandler())
        journal = Journal(storage, lock.check)
        manifest = register_sweep(storage, experiment, input_paths, has_started=journal.ledger.segments > 0)
        driver = Driver(name, experiment, manifest, journal)
        sync_process = stack.enter_context(contextlib.closing(SyncProcess(storage, manifest.id)))
        display = stack.enter_context(Display(experiment.objective.progress_metric, quiet))
        _log_start(name, journal, migrated_keys, display)
        try:
            if driver.has_work() or journal.ledger.totals.state != "finished":
                with _open_executor(name, driver, worker_process, sync_process, display) as executor:
                    DriverLoop(driver, lock, sync_process, display, shutdown).run(executor)
                _record_outcome(name, driver, shutdown.signal)
        except BaseException as error:
            _record_abort(driver, sync_process, error)
            raise
        display.log("Sending the last results to MLflow")
        sync_status = sync_process.finish(journal.ledger.segments)
    return _build_result(name, driver, sync_status, shutdown.signal)


@contextlib.contextmanager
def _preload_local_worker(
    experiment: Experiment, process: WorkerProcess | None, quiet: bool
) -> Iterator[WorkerProcess | None]:
    """Yield a process that is importing the trainer, or None if `experiment` runs on Ray."""
    if can_run_without_ray(experiment):
        with contextlib.closing(process or WorkerProcess(quiet)) as process:
            process.preload_trainer(experiment.trial)
            yield process
    else:
        if process:
            process.close()
        yield None


def _open_executor(
    name: str, driver: Driver, worker_process: WorkerProcess | None, sync_process: SyncProcess, display: Display
) -> contextlib.AbstractContextManager[Executor]:
    if worker_process:
        return contextlib.nullcontext(LocalExecutor(driver, worker_process, display.log))
    from .tune.executor import open_tune_executor

    return open_tune_executor(name, driver, sync_process, display.log)


def _log_start(name: str, journal: Journal, migrated_keys: list[str], display: Display) -> None:
    display.log(f"{'Resuming' if journal.ledger.segments else 'Starting'} {name}, stored in {journal.storage.uri}")
    if migrated_keys:
        omitted_count = len(migrated_keys) - _MAX_LISTED_KEYS
        keys = ", ".join(migrated_keys[:_MAX_LISTED_KEYS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
        display.log(f"Another release started this sweep, so these keys keep their stored values: {keys}")


def _record_outcome(name: str, driver: Driver, signal: int | None) -> None:
    experiment, journal, trials = driver.experiment, driver.journal, list(driver.trials.values())
    state: SweepStatus = "finished"
    error = None
    if driver.is_shutting_down:
        state = "interrupted" if signal else "stopped"
    elif trials and all(trial.state == "failed" for trial in trials):
        state, error = "failed", trials[0].error
    elif driver.sweep.metric and trials and all(trial.score is None for trial in trials):
        state, error = "failed", f"sweep.metric: no trial reported {driver.final_metric}"
    journal.ledger.totals.state = state
    if state in ("finished", "stopped") and experiment.sweep:
        from .recording.report import publish_report

        journal.flush()
        publish_report(name, experiment, driver.storage, journal)
    record_end(journal, experiment.sweep is not None, state, error)


def _record_abort(driver: Driver, sync_process: SyncProcess, error: BaseException) -> None:
    """Give the runs their true status, if the storage still accepts writes."""
    journal, has_parent = driver.journal, driver.experiment.sweep is not None
    if journal.ledger.segments:
        with contextlib.suppress(SkysweepError):
            if isinstance(error, Exception):
                record_end(journal, has_parent, "failed", str(error))
                sync_process.finish(journal.ledger.segments)
            else:
                record_end(journal, has_parent, "interrupted")


def _build_result(name: str, driver: Driver, sync_status: SyncStatus, signal: int | None) -> SweepResult:
    def add_run_id(row: dict[str, Any]) -> dict[str, Any]:
        return {"run_id": sync_status.run_ids.get(str(row["trial"]))} | row

    totals, entries = driver.journal.ledger.totals, driver.build_leaderboard()
    leaderboard = [add_run_id(entry.summary()) for entry in entries]
    return SweepResult(
        name=name,
        state=totals.state,
        error=totals.error,
        parent_run_id=sync_status.run_ids.get(PARENT),
        experiment_id=sync_status.experiment_id,
        trials=[add_run_id(describe_trial(trial, is_live=False)) for trial in driver.trials.values()],
        leaderboard=leaderboard,
        best=leaderboard[0] | {"report": read_summary(driver.storage, entries[0].trials[0].output)}
        if entries
        else None,
        storage=driver.storage.uri,
        tracking_error=sync_status.error,
        signal=signal,
    )
