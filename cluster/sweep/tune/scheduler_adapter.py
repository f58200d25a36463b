"""The Tune scheduler and stoppers that a config names, and the results that they and the callbacks receive."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from ...config import get_nested
from ...config.sweep import Plugin
from ...tracking.event_log import PARENT, read_entries
from ..execution.driver import Driver
from ..execution.worker import WorkerMessage
from ..search.plugins import build_plugin, label_errors
from ..store.sweep_state import Trial
from .metric_checks import MetricChecker

Result = dict[str, Any]


def format_trial_id(trial: Trial) -> str:
    return f"{trial.number:04d}"


class SchedulerAdapter:
    """The driver applies their decisions, so a trial that they stop is still evaluated."""

    def __init__(self, driver: Driver, log: Callable[[str], None]) -> None:
        self._driver, self._log = driver, log
        self.new_result: Result | None = None  # of the message being handled, for the callbacks
        self._scheduler = self._build_scheduler()
        self._stoppers = [(build_plugin(stopper, "stoppers"), stopper.metric) for stopper in driver.sweep.stoppers]
        self._scheduled_results: dict[TuneTrial, Result] = {}  # the latest of each trial that the scheduler knows
        self._is_first_start = not driver.journal.ledger.segments  # a stored sweep must resume despite a missing metric
        self._metrics = MetricChecker(log)
        self._expect_configured_metrics()

    @property
    def needs_queued_trials(self) -> bool:
        """A scheduler that pauses trials, such as HyperBand, compares more of them than can run concurrently."""
        return _can_pause_trials(self._scheduler) and not self._driver.sweep.is_adaptive

    def replay_history(self) -> None:
        """Pass the results of earlier starts to the stoppers and the scheduler."""
        if not (self._scheduler or self._stoppers) or not (history := self._read_history()):
            return
        for result in (result for results in history.values() for result in results):
            self._metrics.record_metrics(result)
            self._call_stoppers(result)
        if self._scheduler and not self._replay_results(self._scheduler, history):
            self._scheduler = self._build_scheduler()
            name = type(self._scheduler).__name__
            self._log(f"{name} cannot be given earlier results, so it compares only the new ones")

    def add_trial(self, controller: Any, tune_trial: TuneTrial, trial: Trial) -> None:
        if self._scheduler and isinstance(plugin := self._driver.sweep.scheduler, Plugin):
            # PBT would sample a mutated key that is not a dimension, although the trial trains with the config's value.
            for key in plugin.mutated_keys - tune_trial.config.keys():
                config = self._driver.get_trial_config(trial).model_dump(mode="json")
                tune_trial.config[key] = get_nested(config, key.split("."))
            self._scheduled_results[tune_trial] = {}
            controller = controller if self._driver.sweep.is_adaptive else _ControllerProxy(controller)
            with label_errors("sweep.scheduler"):
                self._scheduler.on_trial_add(controller, tune_trial)

    def choose_trial(self, controller: Any) -> TuneTrial | None:
        with label_errors("sweep.scheduler"):
            return self._scheduler.choose_trial_to_run(controller) if self._scheduler else None

    def on_training_result(self, controller: Any, tune_trial: TuneTrial, trial: Trial, message: WorkerMessage) -> str:
        """Return the decision of the stoppers and the scheduler."""
        result = self.new_result = _build_result(trial, message.metrics, trial.steps, trial.iterations)
        self._metrics.record_metrics(message.metrics)
        decision = TrialScheduler.STOP if self._call_stoppers(result) else TrialScheduler.CONTINUE
        if self._scheduler and tune_trial in self._scheduled_results and _has_metric(self._scheduler.metric, result):
            self._scheduled_results[tune_trial] = result
            if decision == TrialScheduler.CONTINUE and not message.is_trained:
                with label_errors("sweep.scheduler"):
                    result = result | {"config": tune_trial.config}
                    decision = self._scheduler.on_trial_result(controller, tune_trial, result)
        if decision == TrialScheduler.STOP or message.is_trained:
            self.remove_trial(controller, tune_trial)
        return TrialScheduler.CONTINUE if message.is_trained else decision

    def on_final_result(self, trial: Trial, message: WorkerMessage) -> None:
        self.new_result = _build_result(trial, message.metrics, trial.steps, trial.iterations) | {"done": True}
        self._metrics.record_metrics(self.new_result)
        self._call_stoppers(self.new_result)
        if message.is_trained and (error := self._metrics.check_metrics()):
            self._driver.fatal_error = error

    def remove_trial(self, controller: Any, tune_trial: TuneTrial, has_failed: bool = False) -> None:
        if self._scheduler and (result := self._scheduled_results.pop(tune_trial, None)) is not None:
            with label_errors("sweep.scheduler"):
                if has_failed:
                    self._scheduler.on_trial_error(controller, tune_trial)
                elif result and tune_trial.status == TuneTrial.RUNNING:
                    self._scheduler.on_trial_complete(controller, tune_trial, result)
                else:
                    self._scheduler.on_trial_remove(controller, tune_trial)

    def poll_stoppers(self) -> None:
        with label_errors("sweep.stoppers"):
            self._driver.is_stopped_by_stopper |= any(stopper.stop_all() for stopper, _ in self._stoppers)

    def _build_scheduler(self) -> TrialScheduler | None:
        if not isinstance(plugin := self._driver.sweep.scheduler, Plugin):
            return None
        scheduler, default_mode = build_plugin(plugin, "scheduler"), self._driver.space.objective.mode
        defaults = [(metric, mode) for metric in (self._driver.progress_metric, None) for mode in (default_mode, None)]
        with label_errors("sweep.scheduler"):
            any(scheduler.set_search_properties(*default) for default in defaults)  # it rejects what its args have set
        return scheduler

    def _expect_configured_metrics(self) -> None:
        driver, sweep, is_required = self._driver, self._driver.sweep, self._is_first_start
        if sweep.metric:
            self._metrics.expect_metric(driver.final_metric, "sweep.metric", is_required)
        for metric in filter(None, (metric for _, metric in self._stoppers)):
            self._metrics.expect_metric(metric, "sweep.stoppers", is_required)
        if sweep.scheduler != "none" and (
            metric := self._scheduler.metric if self._scheduler else driver.progress_metric
        ):
            is_default = metric == driver.experiment.trial.progress_metric  # a very short trial may not report it
            self._metrics.expect_metric(metric, "sweep.scheduler", is_required and not is_default)

    def _call_stoppers(self, result: Result) -> bool:
        """A stopper is not called with a result that lacks its metric, such as a training result for a final metric."""
        should_stop = False
        with label_errors("sweep.stoppers"):
            for stopper, metric in self._stoppers:
                try:
                    should_stop |= _has_metric(metric, result) and bool(stopper(result["trial_id"], result))
                except KeyError as error:
                    self._metrics.expect_metric(str(*error.args[:1]), "sweep.stoppers", self._is_first_start)
                except TypeError:  # from `result.get` of a training metric
                    if not result["done"] and self._driver.progress_metric in result:
                        raise
        self.poll_stoppers()
        return should_stop

    def _read_history(self) -> dict[int, list[Result]]:
        driver, history = self._driver, defaultdict(list)
        final_metric, progress_metric = driver.experiment.trial.final_metric, driver.experiment.trial.progress_metric
        training_metrics = {progress_metric, driver.progress_metric, self._scheduler and self._scheduler.metric}
        for entry in read_entries(driver.storage):
            is_final = training_metrics.isdisjoint(entry.metrics)
            if entry.run != PARENT and (not is_final or final_metric in entry.metrics):
                trial = driver.trials[int(entry.run)]
                iteration = max(1, round(trial.iterations * entry.step / max(trial.logged_steps, 1)))
                history[trial.number].append(
                    _build_result(trial, entry.metrics, entry.step, iteration) | {"done": is_final}
                )
        return history

    def _replay_results(self, scheduler: TrialScheduler, history: dict[int, list[Result]]) -> bool:
        """A scheduler that pauses trials keeps state about live trials, which a replay cannot restore."""
        if _can_pause_trials(scheduler):
            return False
        controller: Any = _ReplayController()
        try:
            for number, results in history.items():
                trial = self._driver.trials[number]
                tune_trial = TuneTrial("earlier", config=trial.values, trial_id=format_trial_id(trial), stub=True)
                progress = [
                    result for result in results if not result["done"] and _has_metric(scheduler.metric, result)
                ]
                scheduler.on_trial_add(controller, tune_trial)
                for result in progress:
                    scheduler.on_trial_result(controller, tune_trial, result)
                if progress and not trial.is_open:
                    scheduler.on_trial_complete(controller, tune_trial, progress[-1])
        except Exception:
            return False
        return True


class _ControllerProxy:
    """Tune's PBT rejects a searcher, but a grid or a random search only samples the initial population."""

    search_alg = None

    def __init__(self, controller: Any) -> None:
        self._controller = controller

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)


class _ReplayController:
    """A stub of Tune's controller for a replay."""

    def get_trials(self) -> list[TuneTrial]:
        return []

    get_live_trials = get_trials


def _has_metric(metric: str | None, result: Result) -> bool:
    return metric is None or metric in result


def _can_pause_trials(scheduler: TrialScheduler | None) -> bool:
    return scheduler is not None and type(scheduler).choose_trial_to_run is not FIFOScheduler.choose_trial_to_run


def _build_result(trial: Trial, metrics: dict[str, float], steps: int, iteration: int) -> Result:
    """Add the time attributes that Tune's schedulers read, counted over all of the trial's attempts."""
    elapsed_s = trial.trained_s * iteration / max(trial.iterations, 1)
    time_attributes = {"training_iteration": iteration, "timesteps_total": steps, "time_total_s": elapsed_s}
    return metrics | time_attributes | {"trial_id": format_trial_id(trial), "done": False}
