"""One `tune.Tuner`, whose searcher, scheduler, callback and stopper delegate to the sweep's `TrialManager`."""

import contextlib
import functools
import logging
import math
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ....core.errors import SkysweepError
from ...ray.environment import set_environment
from ...ray.internals import treat_memory_kills_as_actor_deaths
from ..execution.driver import Driver
from ..search.plugins import label_errors
from .scheduler_adapter import Result
from .trainable import MESSAGE_KEY, SweepTrainable
from .trial_manager import TrialManager

_TRIALS_PER_TUNER = 2000  # Tune keeps every trial in memory, so a long sweep uses several Tuners in sequence
_MIN_TRIALS_PER_SLOT = 50  # so that waiting for each Tuner's last trials costs little
_TUNE_ENV = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TUNE_CALLBACKS": f"{__name__}.TrialEventCallback",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}
_current_context: ContextVar[_TunerContext] = ContextVar("tuner_context")


def run_tuner(manager: TrialManager, callbacks: Sequence[tune.Callback], on_tick: Callable[[], None]) -> None:
    """Run until no trial is left, `manager` is closed or this Tuner has reached its trial limit."""
    environment = _TUNE_ENV | {
        "TUNE_MAX_PENDING_TRIALS_PG": str(manager.concurrency),
        "TUNE_GLOBAL_CHECKPOINT_S": "auto" if manager.driver.sweep.needs_tune_storage else "1e9",
    }
    context = _TunerContext(manager, on_tick)
    with (
        _current_context.set(context),
        set_environment(environment),
        _mute_logger("ray.tune"),
        treat_memory_kills_as_actor_deaths(),
        _open_tune_storage(manager.driver) as storage_options,
    ):
        tuner = tune.Tuner(
            SweepTrainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(context),
                scheduler=_Scheduler(manager),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=context.format_directory_name,
            ),
            run_config=tune.RunConfig(
                **storage_options,
                stop=_Stopper(manager),
                callbacks=[_UserCallbackAdapter(callback, manager) for callback in callbacks],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        except _TunerFinished:
            pass
        except KeyboardInterrupt:
            manager.close()
            raise
        except Exception as error:
            raise _find_skysweep_error(error) or error from None
        finally:
            if context.staging_directory:
                shutil.rmtree(context.staging_directory, ignore_errors=True)


class _NotPersisted:
    """Tune pickles its extensions into snapshots, which a sweep never reads."""

    def __reduce__(self) -> Any:
        return dict, ()

    def __deepcopy__(self, _: Any) -> Any:
        return self


class _TunerFinished(Exception):
    """Ends a Tuner without its last snapshot, which costs as much per trial as a very short trial does."""


@dataclass
class _TunerContext(_NotPersisted):
    manager: TrialManager
    on_tick: Callable[[], None]
    staging_directory: Path | None = None  # in Ray's session, with two directories for each trial

    def format_directory_name(self, tune_trial: TuneTrial) -> str:
        return f"{self.manager.suggested_requests[tune_trial.trial_id].trial.number:04d}-{tune_trial.trial_id}"

    def run_tick(self) -> None:
        try:
            self.on_tick()
        except Exception:
            self.manager.close()  # otherwise Tune would wait for each busy trial
            raise


class _Searcher(_NotPersisted, Searcher):
    def __init__(self, context: _TunerContext) -> None:
        super().__init__()
        self._context, self._needs_snapshot = context, context.manager.driver.sweep.needs_tune_storage
        trial_limit = max(_TRIALS_PER_TUNER, _MIN_TRIALS_PER_SLOT * context.manager.concurrency)
        self._remaining_trials = math.inf if self._needs_snapshot else trial_limit

    def suggest(self, trial_id: str) -> Any:
        manager = self._context.manager
        is_idle = all(tune_trial.is_finished() for tune_trial in manager.running_trials)
        if is_idle:  # Tune then calls nothing else until it has a trial
            self._context.run_tick()
        if self._remaining_trials and (config := manager.suggest_config(trial_id)) is not None:
            self._remaining_trials -= 1
            return config
        can_get_more = self._remaining_trials and not (manager.running_trials or manager.driver.is_shutting_down)
        if not is_idle or (can_get_more and manager.driver.has_work()):
            return None
        if self._needs_snapshot:
            return Searcher.FINISHED
        raise _TunerFinished

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The search reads results from the sweep's state."""

    def save(self, checkpoint_path: str) -> None:
        pass


class _Scheduler(_NotPersisted, FIFOScheduler):
    def __init__(self, manager: TrialManager) -> None:
        super().__init__()
        self._manager = manager

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._manager.controller = tune_controller
        self._manager.add_trial(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        return self._manager.choose_trial()

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: Result) -> str:
        self._manager.adapter.new_result = None
        return self._manager.on_message(trial, result[MESSAGE_KEY])


class _Stopper(_NotPersisted, tune.Stopper):
    def __init__(self, manager: TrialManager) -> None:
        self._manager = manager

    def __call__(self, trial_id: str, result: Result) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._manager.is_closed


class TrialEventCallback(_NotPersisted, tune.Callback):
    """Named in `RAY_TUNE_CALLBACKS`, because Tune imports all of MLflow to count the callbacks in its `RunConfig`."""

    def __init__(self) -> None:
        self._context = _current_context.get()
        self._manager = self._context.manager
        self._latest_metrics: WeakKeyDictionary[TuneTrial, Result] = WeakKeyDictionary()

    def on_trial_start(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        self._context.staging_directory = Path(trial.local_experiment_path).parent

    def on_trial_result(self, trial: TuneTrial, result: Result, **_: Any) -> None:  # type: ignore[override]
        """Tune stores `result` as `trial.last_result`, which the user's scheduler and callbacks may read."""
        del result[MESSAGE_KEY]
        if self._manager.driver.sweep.needs_tune_storage:
            latest = self._latest_metrics.setdefault(trial, {})
            latest |= self._manager.adapter.new_result or {}
            result |= latest | {"done": result["done"]}

    def on_trial_save(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        self._manager.on_trial_saved(trial)

    def on_trial_complete(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        self._manager.on_trial_stopped(trial)

    def on_trial_error(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        self._manager.on_trial_failed(trial)

    def on_step_end(self, **_: Any) -> None:  # type: ignore[override]
        self._context.run_tick()


class _UserCallbackAdapter(_NotPersisted, tune.Callback):
    """Wraps a config's callback, so that it receives each trial's metrics instead of the worker's messages."""

    def __init__(self, callback: tune.Callback, manager: TrialManager) -> None:
        self._callback, self._adapter = callback, manager.adapter
        for hook in dir(tune.Callback):
            if hook.startswith(("on_", "setup")) and hook != "on_trial_result":
                setattr(self, hook, functools.partial(self._call_hook, hook))

    def on_trial_result(self, trial: TuneTrial, **info: Any) -> None:  # type: ignore[override]
        if self._adapter.new_result:
            self._call_hook("on_trial_result", trial=trial, **info | {"result": dict(self._adapter.new_result)})

    def _call_hook(self, hook: str, **info: Any) -> None:
        with label_errors("sweep.callbacks"):
            getattr(self._callback, hook)(**info)


@contextlib.contextmanager
def _open_tune_storage(driver: Driver) -> Iterator[dict[str, Any]]:
    """Yield `RunConfig` options: the sweep's storage if loggers or a scheduler write files, else a temporary one."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    if driver.sweep.needs_tune_storage:
        filesystem, path = (driver.storage / "tune").get_filesystem()
        yield {"storage_path": path, "storage_filesystem": filesystem, "name": name}
    else:
        with tempfile.TemporaryDirectory(prefix="skysweep-tune-", ignore_cleanup_errors=True) as directory:
            yield {"storage_path": directory, "name": name}


@contextlib.contextmanager
def _mute_logger(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _find_skysweep_error(error: BaseException | None) -> SkysweepError | None:
    """Tune wraps an exception from an extension in one of its own."""
    while error and not isinstance(error, SkysweepError):
        error = error.__context__
    return error if isinstance(error, SkysweepError) else None
