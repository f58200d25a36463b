"""Timeouts for trials that send no messages, and status reports for trials that wait for resources."""

import random
import time

import ray
from ray.tune.experiment import Trial as TuneTrial
from ray.util.placement_group import placement_group_table

from ....core.errors import SkysweepError
from ...ray.session import check_ray_is_alive
from .. import resources
from ..failures import InfrastructureError
from .trial_manager import RunningTrial, TrialManager

_CHECK_INTERVAL_S = 1
_PLACEMENT_NOTICE_S = 10  # a wait for resources is reported after this long
_MIN_START_TIMEOUT_S = 300  # for the process of a trial that has its resources
_FINAL_PLACEMENT_TIMEOUT_S = 60  # once the budget is exhausted
_SHORTAGE_TIMEOUT_S, _SHORTAGE_RETRY_DELAY_S = 120, 45
Trials = dict[TuneTrial, RunningTrial]


class Watchdog:
    def __init__(self, manager: TrialManager) -> None:
        self._manager, self._driver = manager, manager.driver
        self._checked_at = self._unplaced_at = self._supplied_at = time.monotonic()
        self._shortage_timeout_s = _SHORTAGE_TIMEOUT_S * random.uniform(1, 2)  # jitter, so that only one sweep yields

    def check_trials(self) -> None:
        if (now := time.monotonic()) - self._checked_at < _CHECK_INTERVAL_S:
            return
        self._checked_at = now
        check_ray_is_alive()
        active, late = Trials(), Trials()
        for tune_trial, running in self._manager.running_trials.items():
            if running.kill_reason or tune_trial.status == TuneTrial.PAUSED:
                continue
            if running.actor and tune_trial.status == TuneTrial.RUNNING:
                active[tune_trial] = running
            elif not running.actor and now - running.last_message_at > _PLACEMENT_NOTICE_S:
                late[tune_trial] = running
        self._check_simulator_shortage(active, now)
        for tune_trial, running in active.items():
            if timeout := running.stall_detector.check_heartbeat():
                self._manager.kill_trial(tune_trial, timeout)
        if late:
            self._check_placement(late, now, is_idle=not active)

    def _check_simulator_shortage(self, active: Trials, now: float) -> None:
        """Trials of this or another sweep may hold the resources that simulators need, so one eventually yields."""
        simulators = self._manager.simulators
        shortage = simulators.describe_shortage() if simulators and active else None
        least_recent = min(active, key=lambda tune_trial: active[tune_trial].last_message_at, default=None)
        for tune_trial, running in active.items():
            self._set_wait_reason(running, shortage if tune_trial is least_recent else None)
            if shortage:
                running.stall_detector.reset_timer()
        if not shortage or least_recent is None:
            self._supplied_at = now
        elif now - max(self._supplied_at, active[least_recent].last_message_at) > self._shortage_timeout_s:
            self._supplied_at, self._shortage_timeout_s = now, 2 * self._shortage_timeout_s
            reason = InfrastructureError(f"{shortage}, so it released its resources", _SHORTAGE_RETRY_DELAY_S)
            self._manager.kill_trial(least_recent, reason)

    def _check_placement(self, late: Trials, now: float, is_idle: bool) -> None:
        job_id, groups = ray.get_runtime_context().get_job_id(), placement_group_table().items()
        if not any(name.endswith(job_id) and group["state"] in ("PENDING", "RESCHEDULING") for name, group in groups):
            timeout_s = max(self._driver.sweep.stall_s, _MIN_START_TIMEOUT_S)
            for tune_trial, running in late.items():
                self._set_wait_reason(running, None)
                if now - max(running.last_message_at, self._unplaced_at) > timeout_s:
                    self._manager.kill_trial(tune_trial, TimeoutError(f"its process did not start in {timeout_s:g} s"))
            return
        self._unplaced_at, available = now, ray.available_resources()
        for running in late.values():
            required = resources.sum_bundles(running.request.bundles)
            free = resources.format_resources({name: available.get(name, 0) for name in required})
            reason = f"waiting for {resources.format_resources(required)}, of which the cluster has {free} free"
            self._set_wait_reason(running, reason)
        if self._driver.is_budget_exhausted:
            self._cancel_late_trials(late, now, is_idle)

    def _cancel_late_trials(self, late: Trials, now: float, is_idle: bool) -> None:
        for tune_trial, running in late.items():
            if not (trial := running.request.trial).checkpoints:
                self._manager.kill_trial(tune_trial, None)
            elif is_idle and now - running.last_message_at > _FINAL_PLACEMENT_TIMEOUT_S:
                raise SkysweepError(
                    f"the budget is exhausted, and trial {trial.number} is {trial.waits_for}; run again to evaluate it"
                )

    def _set_wait_reason(self, running: RunningTrial, reason: str | None) -> None:
        trial = running.request.trial
        if reason != trial.waits_for:
            if reason and not trial.waits_for:
                self._manager.log(f"trial {trial.number} is {reason}")
            trial.waits_for = reason
            self._driver.journal.mark_changed(trial)
