"""Choosing the next trial attempt, and updating the sweep's state from the trials' messages and failures."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....agents.trial import TrialConfig
from ....core.errors import SkysweepError
from ...config import Experiment
from ...storage import StorageError
from ...tracking.event_log import to_mlflow_name
from .. import resources
from ..failures import Failure
from ..recording.recorder import Recorder
from ..search.ranking import LeaderboardEntry, rank_settings
from ..search.space import Space, Values
from ..search.suggestions import TrialSuggester
from ..store.sweep_manifest import SweepManifest
from ..store.sweep_state import Checkpoint, Journal, RoundSnapshot, Trial, TrialState
from ..store.trial_files import find_stored_output
from . import schedulers
from .tournament_runner import TournamentRunner
from .worker import Command, TrialAttempt, WorkerMessage

_EVALUATION_COMMANDS = ("confirm", "compete")


@dataclass(frozen=True)
class AttemptRequest:
    """A trial that needs a worker process."""

    trial: Trial
    command: Command
    bundles: list[resources.Resources]


class Driver:
    """Independent of Ray: an executor takes its requests, runs the attempts, and passes back their messages."""

    def __init__(self, name: str, experiment: Experiment, manifest: SweepManifest, journal: Journal) -> None:
        self.experiment, self.journal, self.storage, self._manifest = experiment, journal, journal.storage, manifest
        self.space, self.sweep = Space(experiment), experiment.settings
        self.recorder = Recorder(name, experiment, journal)
        self.progress_metric = to_mlflow_name(experiment.objective.progress_metric)
        self.final_metric = to_mlflow_name(experiment.objective.final_metric)
        self.fatal_error: SkysweepError | None = None  # ends the sweep without failing a trial
        self.is_stopped_by_stopper = False  # has the effect of an exhausted budget
        self.is_shutting_down = False  # no attempt starts, and running ones save a checkpoint
        self.trials, self._totals = journal.ledger.trials, journal.ledger.totals
        self._queue = [trial for trial in self.trials.values() if self._reopen_trial(trial)]
        self.suggester = TrialSuggester(self.space, self.trials)
        self._evaluation_queue: deque[Trial] | None = None  # for `confirm` or `compete`, once training has ended
        self._tournament: TournamentRunner | None = None
        # By trial number:
        self._interrupted = {trial.number for trial in self._queue if trial.starts}
        self._dispatched: set[int] = set()
        self._ending_round: set[int] = set()
        self._retry_times: dict[int, float] = {}

    @property
    def is_budget_exhausted(self) -> bool:
        budget, totals = self.sweep.budget, self._totals
        is_exceeded = totals.steps >= (budget.steps or math.inf) or totals.time_s >= (budget.time_s or math.inf)
        return is_exceeded or self.is_stopped_by_stopper

    def has_work(self) -> bool:
        if not self._list_ready_trials():
            self._add_trial()
        if self._evaluation_queue is None and not self._queue and not self._dispatched:
            self._evaluation_queue = deque(self._list_trials_to_evaluate())
        return bool(self._queue or self._evaluation_queue)

    def has_unsaved_steps(self) -> bool:
        trials = (self.trials[number] for number in self._dispatched)
        return any(trial.state == "running" and trial.steps > trial.saved_steps for trial in trials)

    def build_leaderboard(self) -> list[LeaderboardEntry]:
        objective = self.space.objective
        return rank_settings(self.trials.values(), self.sweep.seeds, objective.final_metric, objective.mode)

    def get_trial_config(self, trial: Trial) -> TrialConfig:
        return self.experiment.configure(trial.values, trial.seed_offset)

    def pop_request(self, nodes: Sequence[resources.Node]) -> AttemptRequest | None:
        while self.sweep.scheduler == "pbt" and self._add_trial():
            pass
        while self.has_work() and (next_trial := self._pop_trial()):
            trial, command = next_trial
            if command == "finish" and not trial.checkpoints:
                self._end_trial(trial, "cut")
                continue
            try:
                bundles = resources.get_trial_bundles(self.experiment, self.get_trial_config(trial))
                resources.require_fit(bundles, nodes)
            except SkysweepError as error:  # values that are valid individually, but not in combination
                self.on_failure(AttemptRequest(trial, command, []), Failure.from_exception(error))
                continue
            return AttemptRequest(trial, command, bundles)
        return None

    def start_attempt(self, request: AttemptRequest) -> TrialAttempt | None:
        """Call once `request` has a process. Return None if the budget ran out before the trial's first step."""
        trial, config = request.trial, self.get_trial_config(request.trial)
        command = "finish" if self.is_budget_exhausted and request.command == "train" else request.command
        if command == "finish" and not trial.checkpoints:
            self._end_trial(trial, "cut")
            return None
        if command not in _EVALUATION_COMMANDS:
            self._mark_running(trial, config)
        elif self._tournament:
            config = self._tournament.get_rules(config)
        return TrialAttempt(
            directory=trial.directory,
            config=config,
            command=command,
            checkpoints=trial.checkpoints,
            checkpoint_interval_s=self.sweep.checkpoint_s,
            stall_timeout_s=self.sweep.stall_s,
            inputs={name: self._manifest.inputs[name] for name in config.inputs()},
            output=trial.output,
            has_copied=bool(trial.copies),
            matches=self._tournament.list_matches(trial) if self._tournament else (),
        )

    def on_message(self, trial: Trial, message: WorkerMessage) -> Command | None:
        """Return the attempt's new command, if the scheduler or the budget has one."""
        self.journal.mark_changed(trial)
        if message.completed == "confirm":
            trial.confirmed, trial.confirmed_score = True, message.metrics.get(self.final_metric)
            self.recorder.record_confirmation(trial, message.metrics)
            return None
        if message.completed == "compete" and self._tournament:
            self._tournament.record_matches(trial, message.win_rates)
            return None
        if message.completed != "pause":
            trial.steps = message.steps
        command = self._record_progress(trial, message) if message.is_training_result else None
        if message.is_restored and message.checkpoint:
            self._record_restore(trial, message.checkpoint)
        elif message.checkpoint:
            self.add_checkpoint(trial, message.checkpoint)
        if message.completed == "pause":
            self._record_snapshot(trial)
            self._enqueue_trial(trial)
        elif message.completed == "finish":
            self._finish_trial(trial, message)
        elif self.is_budget_exhausted or (trial.pruned and trial.steps >= trial.logged_steps):
            return command or "finish"
        return command

    def on_failure(self, request: AttemptRequest, failure: Failure) -> str | None:
        """Retry or fail the trial. Return a message for the user, if there is one."""
        trial = request.trial
        if failure.is_storage_error:
            self.fatal_error = StorageError(failure.message)
            return None
        if request.command in _EVALUATION_COMMANDS:  # it keeps its score, and the sweep's next start retries
            return f"trial {trial.number} could not be evaluated again: {failure.message}"
        trial.error, trial.diverged = failure.message, failure.is_diverged
        trial.failures += failure.uses_retry
        if not failure.is_retryable or trial.failures > self.sweep.retries:
            self._fail_trial(trial, failure)
            return f"trial {trial.number} failed: {trial.error}" if self.sweep.trial_count != 1 else None
        self.requeue_request(request, recover_output=False)
        self._retry_times[trial.number] = time.monotonic() + failure.retry_delay_s
        delay = f" in {failure.retry_delay_s:g} s" if failure.retry_delay_s else ""
        return f"trial {trial.number} restarts{delay} after: {trial.error}"

    def requeue_request(self, request: AttemptRequest, recover_output: bool = True) -> None:
        """Queue a request again that never got a process, or lost it."""
        trial = request.trial
        if request.command in _EVALUATION_COMMANDS:
            assert self._evaluation_queue is not None
            self._evaluation_queue.appendleft(trial)
            return
        if trial.state == "running":
            self._interrupted.add(trial.number)
            if recover_output:
                self._recover_output(trial)
        self._enqueue_trial(trial)

    def add_checkpoint(self, trial: Trial, checkpoint: Checkpoint) -> None:
        """The previous checkpoint is retained too, in case this one is corrupted later."""
        trial.checkpoints = [*[old for old in trial.checkpoints if old.steps < checkpoint.steps][-1:], checkpoint]
        trial.failures = 0
        self.journal.mark_changed(trial, prune=True)
        self.recorder.record_checkpoint(trial)

    def copy_from_donor(self, trial: Trial, donor: Trial, path: str, values: Values) -> None:
        """Continue `trial` from `donor`'s checkpoint at `path` with `values`. It keeps its own step count."""
        trial.values, trial.checkpoints = values, [Checkpoint(path=path, steps=trial.steps)]
        trial.copies.append({"step": trial.steps, "copied_from": donor.number, "values": values})
        self.journal.mark_changed(trial)
        self.recorder.record_copy(trial, donor)

    def _reopen_trial(self, trial: Trial) -> bool:
        """Mark a trial of an earlier start as waiting if it has work left. A diverged trial would diverge again."""
        if trial.state == "finished":
            is_extensible = self.get_trial_config(trial).total_steps > trial.total_steps
        else:
            is_extensible = trial.state in ("cut", "failed") and not trial.diverged
        if has_work := trial.is_open or (is_extensible and not self.is_budget_exhausted):
            trial.state, trial.failures, trial.waits_for = "waiting", 0, None
            self.journal.mark_changed(trial)
        return has_work

    def _add_trial(self) -> bool:
        if trial := None if self.is_budget_exhausted else self.suggester.suggest_trial():
            self.journal.mark_changed(trial)
            self._queue.append(trial)
        return trial is not None

    def _list_ready_trials(self) -> list[Trial]:
        now = time.monotonic()
        return [trial for trial in self._queue if self._retry_times.get(trial.number, now) <= now]

    def _list_trials_to_evaluate(self) -> list[Trial]:
        """Return the trials that have tournament matches left, or without a tournament the unconfirmed winners."""
        if self.experiment.has_tournament:
            self._tournament = TournamentRunner(self.experiment, self.journal, self.recorder)
            return list(self._tournament.pending_trials.values())
        if not self.experiment.sweep or self.space.objective.is_training_metric:
            return []
        winners = [trial for best in self.build_leaderboard()[:1] for trial in best.trials]
        return [trial for trial in winners if trial.checkpoints and not trial.confirmed]

    def _pop_trial(self) -> tuple[Trial, Command] | None:
        if not self._queue and self._evaluation_queue:
            return self._evaluation_queue.popleft(), "compete" if self._tournament else "confirm"
        if not (ready := self._list_ready_trials()):
            return None
        is_pbt = self.sweep.scheduler == "pbt"
        trial = min(ready, key=lambda candidate: len(candidate.rungs)) if is_pbt else ready[0]
        self._queue.remove(trial)
        self._dispatched.add(trial.number)
        if self.is_budget_exhausted or (trial.pruned and trial.saved_steps >= trial.logged_steps):
            return trial, "finish"
        if is_pbt and trial.judged_rungs < len(trial.rungs) and trial.number not in self._interrupted:
            trial.judged_rungs = len(trial.rungs)
            if choice := schedulers.choose_donor(self.space, trial, self.trials.values()):
                donor, snapshot = choice
                self.copy_from_donor(trial, donor, snapshot.path, snapshot.values)
            self._prune_snapshots()
        return trial, "train"

    def _enqueue_trial(self, trial: Trial) -> None:
        trial.state = "waiting"
        self._dispatched.discard(trial.number)
        self._ending_round.discard(trial.number)
        self._queue.append(trial)
        self.journal.mark_changed(trial)

    def _mark_running(self, trial: Trial, config: TrialConfig) -> None:
        trial.total_steps = config.total_steps
        if self.sweep.scheduler in ("asha", "pbt"):
            original = replace(self.experiment, trial=self.experiment.trial.changed(self._manifest.first_stop or {}))
            trial.first_total_steps = original.configure(trial.values).total_steps
        self.recorder.record_attempt_start(trial, config)
        trial.state, trial.starts, trial.steps, trial.waits_for = "running", trial.starts + 1, trial.saved_steps, None
        if not trial.checkpoints:
            self._record_restore(trial, None)
        self.journal.mark_changed(trial)

    def _record_restore(self, trial: Trial, loaded: Checkpoint | None) -> None:
        """Count and log a restore together, once it is known which checkpoint was intact."""
        if loaded and loaded != trial.checkpoints[-1]:
            trial.error = "; ".join(filter(None, [trial.error, f"{trial.checkpoints[-1].path} was damaged"]))
            trial.checkpoints = [loaded]
            self._interrupted.add(trial.number)
        if trial.number in self._interrupted:
            self._interrupted.remove(trial.number)
            trial.restores += 1
            self.recorder.record_restore(trial)
        trial.error = None

    def _record_progress(self, trial: Trial, message: WorkerMessage) -> Command | None:
        """Steps that are repeated after a restore count neither towards the budget nor for the scheduler."""
        if message.metrics:
            self.recorder.record_progress(trial, message.metrics)
        if trial.steps <= trial.logged_steps:
            return None
        self._totals.steps += trial.steps - trial.logged_steps
        trial.logged_steps, trial.iterations = trial.steps, trial.iterations + 1
        if trial.pruned or (score := message.metrics.get(self.progress_metric)) is None:
            return None
        trial.latest = score
        if message.is_trained or not schedulers.record_rungs(self.sweep, trial, score):
            return None
        if self.sweep.scheduler == "pbt":
            self._ending_round.add(trial.number)
            return "pause"
        trial.pruned = schedulers.should_prune(self.space, trial, self.trials.values())
        return None

    def _record_snapshot(self, trial: Trial) -> None:
        if trial.number in self._ending_round:
            trial.snapshots[len(trial.rungs)] = RoundSnapshot(path=trial.checkpoints[-1].path, values=trial.values)

    def _prune_snapshots(self) -> None:
        for trial in schedulers.prune_snapshots(self.trials.values()) if self.sweep.scheduler == "pbt" else ():
            self.journal.mark_changed(trial, prune=True)

    def _finish_trial(self, trial: Trial, message: WorkerMessage) -> None:
        if trial.output_steps != trial.steps:
            score = trial.latest if self.space.objective.is_training_metric else None
            self._record_output(trial, message.output, message.metrics, message.metrics.get(self.final_metric, score))
            trial.output_steps = trial.steps
        trial.checkpoints = trial.checkpoints[-1:]
        self._end_trial(trial, "finished" if message.is_trained else "pruned" if trial.pruned else "cut")

    def _recover_output(self, trial: Trial) -> None:
        """Record a model whose evaluation did not complete as the trial's output, without a score."""
        output = find_stored_output(self.storage, trial.directory, trial.steps)
        if output and output != trial.output and trial.output_steps != trial.steps:
            self._record_output(trial, output, {}, None)

    def _record_output(self, trial: Trial, output: str | None, metrics: dict[str, float], score: float | None) -> None:
        trial.output, trial.score = output, score
        trial.confirmed, trial.confirmed_score = False, None
        trial.matches, trial.win_rate = {}, None
        self.recorder.record_evaluation(trial, metrics)

    def _fail_trial(self, trial: Trial, failure: Failure) -> None:
        if not trial.starts:
            self.recorder.record_attempt_start(trial, None)
            trial.starts = 1
        self._recover_output(trial)
        self._end_trial(trial, "failed", failure.details)

    def _end_trial(self, trial: Trial, state: TrialState, error_details: str | None = None) -> None:
        trial.state, trial.waits_for = state, None
        self._dispatched.discard(trial.number)
        self.journal.mark_changed(trial, prune=True)
        self._prune_snapshots()
        if trial.starts:
            self.recorder.record_trial_end(trial, error_details)
