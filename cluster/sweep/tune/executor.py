"""Running a sweep's attempts on Ray Tune."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import get_args
from urllib.parse import quote

from ray.util.metrics import Counter, Gauge

from ...ray.session import get_cluster_address, ray_session
from ...ray.simulators import open_simulator_pool
from ...tracking.sync_process import SyncProcess
from .. import resources
from ..execution.driver import Driver
from ..search.plugins import build_plugin
from ..store.sweep_state import SweepState, TrialState
from .scheduler_adapter import SchedulerAdapter
from .trial_manager import TrialManager
from .tuner import run_tuner
from .watchdog import Watchdog

_POLL_INTERVAL_S = 0.5


@contextlib.contextmanager
def open_tune_executor(
    name: str, driver: Driver, sync_process: SyncProcess, log: Callable[[str], None]
) -> Iterator[TuneExecutor]:
    experiment, adapter = driver.experiment, SchedulerAdapter(driver, log)
    adapter.replay_history()
    if not driver.suggester.has_restored_results:
        log("The searcher cannot be given earlier results, so it learns one only if it suggests that setting again")
    with ray_session(None if get_cluster_address() else int(resources.get_private_node(experiment).resources["CPU"])):
        nodes = resources.list_cluster_nodes()
        concurrency = resources.compute_concurrency(experiment, nodes)
        with open_simulator_pool(experiment.corner_configs, concurrency) as simulators:
            manager = TrialManager(driver, adapter, nodes, simulators, concurrency, log)
            yield TuneExecutor(manager, _PrometheusMetrics(name, driver.journal.ledger, sync_process))


class TuneExecutor:
    def __init__(self, manager: TrialManager, metrics: _PrometheusMetrics) -> None:
        self._manager, self._metrics, self._watchdog = manager, metrics, Watchdog(manager)
        self._callbacks = [build_plugin(plugin, "callbacks") for plugin in manager.driver.sweep.callbacks]
        self._polled_at = 0.0

    def run_attempts(self, on_tick: Callable[[], None]) -> None:
        def on_tune_step() -> None:
            on_tick()
            if time.monotonic() - self._polled_at >= _POLL_INTERVAL_S:
                self._polled_at = time.monotonic()
                self._watchdog.check_trials()
                self._manager.adapter.poll_stoppers()
                self._metrics.update()

        run_tuner(self._manager, self._callbacks, on_tune_step)
        self._manager.requeue_unfinished()

    def close(self) -> None:
        self._manager.close()


class _PrometheusMetrics:
    def __init__(self, name: str, state: SweepState, sync_process: SyncProcess) -> None:
        self._state, self._sync_process, self._tags = state, sync_process, {"sweep": quote(name)}  # Ray needs ASCII
        self._trials = Gauge("skysweep_trials", "Trials in each state.", ("sweep", "state"))
        self._steps = Counter("skysweep_steps", "Steps trained.", ("sweep",))
        self._pending = Gauge("skysweep_spool_pending", "Spool segments not yet in MLflow.", ("sweep",))
        self._counted_steps = state.totals.steps

    def update(self) -> None:
        counts, steps = self._state.counts(), self._state.totals.steps
        for trial_state in get_args(TrialState):
            self._trials.set(counts.get(trial_state, 0), self._tags | {"state": trial_state})
        self._pending.set(self._state.segments - self._sync_process.status.segments, self._tags)
        if steps > self._counted_steps:
            self._steps.inc(steps - self._counted_steps, self._tags)
            self._counted_steps = steps
