"""The attempts that Tune is running: their start, their messages and their end."""

import dataclasses
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import TrialScheduler

from ...config import flatten_keys
from .. import resources
from ..execution.driver import AttemptRequest, Driver
from ..execution.worker import Command, WorkerMessage
from ..failures import OUT_OF_MEMORY_DELAY_S, Failure, InfrastructureError, OutOfMemoryError, unwrap_exception
from ..store.sweep_state import Checkpoint, Trial
from ..store.trial_files import StallDetector
from .scheduler_adapter import SchedulerAdapter, format_trial_id
from .trainable import POINTER_FILE, WorkerHandshake

if TYPE_CHECKING:
    from ...ray.simulators.lease import PooledSimulators

_STARVATION_TIMEOUT_S = 30
_PINNED_CHECKPOINTS_PER_TRIAL = 3
_MAX_QUEUED_TRIALS = 200  # as many as Tune itself gives a scheduler in advance


@dataclass
class RunningTrial:
    request: AttemptRequest
    command: Command
    stall_detector: StallDetector
    is_queued: bool  # paused before its start, because the concurrency limit was reached
    last_message_at: float = field(default_factory=time.monotonic)
    actor: Any = None  # from the handshake until the trial is paused or killed
    handshake: WorkerHandshake | None = None
    kill_reason: Exception | None = None


class TrialManager:
    def __init__(
        self,
        driver: Driver,
        adapter: SchedulerAdapter,
        nodes: Sequence[resources.Node],
        simulators: PooledSimulators | None,
        concurrency: int,
        log: Callable[[str], None],
    ) -> None:
        self.driver, self.adapter, self.simulators, self.log = driver, adapter, simulators, log
        self.concurrency, self._nodes = concurrency, nodes
        self.running_trials: dict[TuneTrial, RunningTrial] = {}
        self.suggested_requests: dict[str, AttemptRequest] = {}  # by Tune's id, until `add_trial`
        self.is_closed = False
        self.controller: Any = None  # the one that Tune passes to its scheduler

    def suggest_config(self, tune_id: str) -> dict[str, Any] | None:
        driver = self.driver
        can_queue = self.adapter.needs_queued_trials and len(self.running_trials) < _MAX_QUEUED_TRIALS
        has_capacity = self._count_active() < self.concurrency or (can_queue and not driver.is_budget_exhausted)
        if driver.is_shutting_down or not has_capacity or not (request := driver.pop_request(self._nodes)):
            return None
        self.suggested_requests[tune_id] = request
        return dict(request.trial.values)

    def add_trial(self, tune_trial: TuneTrial) -> None:
        request = self.suggested_requests.pop(tune_trial.trial_id)
        tune_trial.trial_id = format_trial_id(request.trial)  # so that schedulers and loggers recognise a retry
        tune_trial.update_resources(tune.PlacementGroupFactory(request.bundles))
        if is_queued := self._count_active() >= self.concurrency:
            tune_trial.set_status(TuneTrial.PAUSED)
        stall_detector = StallDetector(self.driver.storage, request.trial.directory, self.driver.sweep.stall_s)
        self.running_trials[tune_trial] = RunningTrial(request, request.command, stall_detector, is_queued)
        if request.command == "train":
            self.adapter.add_trial(self.controller, tune_trial, request.trial)

    def choose_trial(self) -> TuneTrial | None:
        """A free process goes to the newest trial; an older one would abandon the process that is starting for it."""
        driver, running_trials = self.driver, self.running_trials
        paused = [tune_trial for tune_trial in running_trials if tune_trial.status == TuneTrial.PAUSED]
        for tune_trial in paused:
            self._record_pause(running_trials[tune_trial])
        if paused and not driver.is_shutting_down and self._count_active() < self.concurrency:
            if not driver.is_budget_exhausted and (chosen := self._choose_paused_trial(paused)):
                running_trials[chosen].last_message_at, running_trials[chosen].is_queued = time.monotonic(), False
                return chosen
            if driver.is_budget_exhausted or not self._count_active():  # nothing could resume them any more
                for tune_trial in paused:
                    self.controller.stop_trial(tune_trial)
        pending = [tune_trial for tune_trial in running_trials if tune_trial.status == TuneTrial.PENDING]
        if pending and time.monotonic() - running_trials[pending[0]].last_message_at > _STARVATION_TIMEOUT_S:
            return pending[0]
        return pending[-1] if pending else None

    def on_message(self, tune_trial: TuneTrial, message: WorkerHandshake | WorkerMessage) -> str:
        """Return Tune's decision. It is STOP only after an attempt's last message, so that each trial is evaluated."""
        running = self.running_trials[tune_trial]
        if running.kill_reason:
            return TrialScheduler.CONTINUE  # until the actor's death ends it
        elapsed_s, running.last_message_at = time.monotonic() - running.last_message_at, time.monotonic()
        running.stall_detector.reset_timer()
        if isinstance(message, WorkerHandshake):
            return self._start_attempt(tune_trial, running, message)
        trial, previous_steps = running.request.trial, running.request.trial.logged_steps
        command = self.driver.on_message(trial, message)
        decision = TrialScheduler.CONTINUE
        if trial.logged_steps > previous_steps:
            trial.trained_s += elapsed_s
            decision = self.adapter.on_training_result(self.controller, tune_trial, trial, message)
        elif message.completed == "finish":
            self.adapter.on_final_result(trial, message)
        if message.completed:
            self._remove_trial(tune_trial)
            return TrialScheduler.STOP
        if decision == TrialScheduler.STOP:
            trial.pruned, command, decision = True, "finish", TrialScheduler.CONTINUE
        self._send_command(running, "pause" if self.driver.is_shutting_down else command)
        return decision

    def on_trial_saved(self, tune_trial: TuneTrial) -> None:
        """Pin the checkpoint, because Tune's scheduler may give it to another trial later."""
        if (running := self.running_trials.get(tune_trial)) and (checkpoint := _read_pointer(tune_trial)[1]):
            pinned = self.driver.journal.pinned.setdefault(running.request.trial.number, [])
            pinned[:] = [*pinned, checkpoint.path][-_PINNED_CHECKPOINTS_PER_TRIAL:]
            self.driver.add_checkpoint(running.request.trial, checkpoint)

    def on_trial_stopped(self, tune_trial: TuneTrial) -> None:
        """A trial that Tune's scheduler stopped while it was paused is queued again for its evaluation."""
        if running := self._remove_trial(tune_trial):
            self._record_pause(running)
            running.request.trial.pruned |= not self.driver.is_budget_exhausted
            self.driver.requeue_request(running.request)

    def on_trial_failed(self, tune_trial: TuneTrial) -> None:
        if running := self._remove_trial(tune_trial, has_failed=True):
            is_replaced = running.handshake and running.handshake.needs_new_process
            self._end_attempt(running, None if is_replaced else running.kill_reason or _read_error(tune_trial, running))

    def kill_trial(self, tune_trial: TuneTrial, reason: Exception | None) -> None:
        """Without a `reason`, a trial that has no process yet is queued again."""
        if (running := self.running_trials[tune_trial]).actor:
            running.kill_reason = reason
            ray.kill(running.actor)
        else:
            self._remove_trial(tune_trial)
            self.controller.stop_trial(tune_trial)
            self._end_attempt(running, reason)

    def close(self) -> None:
        """Kill the running actors, which may be busy for a long time."""
        self.driver.is_shutting_down = self.is_closed = True
        for running in self.running_trials.values():
            if running.actor:
                ray.kill(running.actor)
                running.actor, running.kill_reason = None, InfrastructureError("the sweep was stopped")

    def requeue_unfinished(self) -> None:
        while self.running_trials:
            self.driver.requeue_request(self.running_trials.popitem()[1].request)

    def _count_active(self) -> int:
        return sum(tune_trial.status != TuneTrial.PAUSED for tune_trial in self.running_trials)

    def _choose_paused_trial(self, paused: list[TuneTrial]) -> TuneTrial | None:
        if (chosen := self.adapter.choose_trial(self.controller)) in paused:
            return chosen
        return next((tune_trial for tune_trial in paused if self.running_trials[tune_trial].is_queued), None)

    def _start_attempt(self, tune_trial: TuneTrial, running: RunningTrial, handshake: WorkerHandshake) -> str:
        running.actor, running.handshake = handshake.actor, handshake
        self._apply_tune_exploit(tune_trial, running.request.trial)
        if handshake.needs_new_process:
            self.kill_trial(tune_trial, InfrastructureError("an earlier trial left its process unusable"))
            return TrialScheduler.CONTINUE
        if self.driver.is_shutting_down:
            self.driver.requeue_request(running.request)
        elif attempt := self.driver.start_attempt(running.request):
            running.command = attempt.command
            attempt = dataclasses.replace(attempt, simulators=self.simulators)
            running.actor.set_attempt.remote(self.driver.storage, attempt.to_bytes())
            return TrialScheduler.CONTINUE
        self._remove_trial(tune_trial)
        return TrialScheduler.STOP

    def _apply_tune_exploit(self, tune_trial: TuneTrial, trial: Trial) -> None:
        """Apply the checkpoint and config that Tune's PBT copied, unless they come from a later round."""
        owner_id, checkpoint = _read_pointer(tune_trial)
        if checkpoint is None or owner_id == tune_trial.trial_id:
            return
        donor, dimensions = self.driver.trials[int(owner_id)], self.driver.sweep.dimensions
        if checkpoint.steps >= trial.steps + donor.logged_steps / max(donor.iterations, 1):
            tune_trial.config.update(trial.values)
            return
        values: dict[str, Any] = {}
        for key, value in json.loads(json.dumps(tune_trial.config, default=lambda scalar: scalar.item())).items():
            values |= {key: value} if key in dimensions else flatten_keys({key: value})  # from a `custom_explore_fn`
        tune_trial.config = dict(values)
        self.driver.copy_from_donor(trial, donor, checkpoint.path, values)

    def _send_command(self, running: RunningTrial, command: Command | None) -> None:
        """The command arrives before Tune requests the next step. Only `pause` overrides `finish`."""
        if command and (running.command == "train" or (running.command, command) == ("finish", "pause")):
            running.command = command
            running.actor.set_command.remote(command)

    def _record_pause(self, running: RunningTrial) -> None:
        if running.actor:
            running.actor, running.request.trial.state = None, "waiting"
            self.driver.journal.mark_changed(running.request.trial)

    def _remove_trial(self, tune_trial: TuneTrial, has_failed: bool = False) -> RunningTrial | None:
        running = self.running_trials.pop(tune_trial, None)
        self.adapter.remove_trial(self.controller, tune_trial, has_failed)
        return running

    def _end_attempt(self, running: RunningTrial, exception: Exception | None) -> None:
        if exception is None or self.is_closed:
            self.driver.requeue_request(running.request)
        elif notice := self.driver.on_failure(running.request, Failure.from_exception(exception)):
            self.log(notice)


def _read_pointer(tune_trial: TuneTrial) -> tuple[str, Checkpoint | None]:
    """Return the id of the trial that saved Tune's checkpoint, and the stored checkpoint that it points to."""
    if tune_trial.checkpoint is None:
        return tune_trial.trial_id, None
    with tune_trial.checkpoint.as_directory() as directory:
        owner_id, checkpoint = json.loads(Path(directory, POINTER_FILE).read_bytes())
    return owner_id, Checkpoint.model_validate(checkpoint) if checkpoint else None


def _read_error(tune_trial: TuneTrial, running: RunningTrial) -> Exception:
    """Tune provides a trial's exception only as a file."""
    if not tune_trial.pickled_error_file:
        return RuntimeError(Path(tune_trial.error_file).read_text().partition("\n")[2])
    exception = cloudpickle.loads(Path(tune_trial.pickled_error_file).read_bytes())
    if not isinstance(cause := unwrap_exception(exception), ray.exceptions.OutOfMemoryError):
        return exception
    if running.handshake is None or running.handshake.is_node_low_on_memory:
        return InfrastructureError("its node was low on memory before it started", OUT_OF_MEMORY_DELAY_S)
    return OutOfMemoryError(str(cause))
