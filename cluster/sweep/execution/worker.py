"""The code that runs in a trial's process: it restores, steps, saves and evaluates the trainer."""

import contextlib
import fcntl
import math
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import psutil

from ....agents.config.ppo import FfPpoConfig
from ....agents.seeding import SeedNamespace, make_episode_seeds
from ....agents.trial import Summary, Surroundings, TrialConfig
from ....core.errors import SkysweepError
from ....core.user_code.snapshot import CODE, use_sweep_code
from ....envs.simulator import SimulatorFactory
from ...gc_tuning import collect_garbage
from ...storage import Storage
from ...tracking.event_log import filter_loggable_metrics
from ..store.sweep_manifest import MANIFEST, Input
from ..store.sweep_state import Checkpoint
from ..store.trial_files import TrialFiles
from .module_isolation import ModuleIsolation
from .trainer_runner import TrainerRunner

Command = Literal["train", "pause", "finish", "confirm", "compete"]
_SYSTEM_METRICS_INTERVAL_S = 10
_SCRATCH_PREFIX = "skysweep-trial-"
_MAX_BASELINE_RSS_BYTES = 1 << 30


@dataclass(frozen=True)
class Match:
    """A tournament's match, in which the attempt's trial is at home."""

    away_output: str
    seed: int  # no two matches of a sweep have the same
    episode_count: int


@dataclass(frozen=True)
class TrialAttempt:
    """One execution of a trial in one process. A retry, a resume and a PBT round are each a new attempt."""

    directory: str
    config: TrialConfig
    command: Command
    checkpoints: list[Checkpoint]
    checkpoint_interval_s: float
    stall_timeout_s: float
    inputs: dict[str, Input]
    output: str | None  # of an earlier `finish`
    has_copied: bool  # it has loaded another trial's checkpoint at some time
    simulators: SimulatorFactory | None = None
    matches: Sequence[Match] = ()  # for `compete`, whose `config` gives the rules

    def to_bytes(self) -> bytes:
        from ray import cloudpickle  # also serialises classes that are defined in `__main__`

        return cloudpickle.dumps(self)


@dataclass
class WorkerMessage:
    steps: int = 0  # not set on a completed `pause`, `confirm` or `compete`
    metrics: dict[str, float] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    is_training_result: bool = False
    is_restored: bool = False  # it has only loaded `checkpoint`
    is_trained: bool = False  # the config's `stop` is reached
    completed: Command | None = None  # set on an attempt's last message
    output: str | None = None
    win_rates: dict[str, float] = field(default_factory=dict)  # by `Match.away_output`


class Worker:
    """Runs attempts one after another, so that imports and JIT compilation are paid for once."""

    command: Command
    _attempt: TrialAttempt
    _files: TrialFiles

    def __init__(self, storage: Storage) -> None:
        if storage.read(MANIFEST) is None:
            raise SkysweepError(f"{storage.uri}: a worker cannot read it; set SKYSWEEP_STORAGE to shared storage")
        self._storage, self._scratch_directory = storage, _create_scratch_directory()
        self._work_directory, self._output_directory = (self._scratch_directory / name for name in ("work", "output"))
        self._code_directory = (storage / CODE).get_local_copy(self._scratch_directory / CODE)
        self._modules = ModuleIsolation((storage / CODE).list())
        self._has_run = False
        self._runner: TrainerRunner | None = None
        self._checkpoint: Checkpoint | None = None
        self._baseline_rss_bytes: int | None = None  # just after the first trainer was created
        self._saved_at, self._sampled_at = time.monotonic(), -math.inf
        psutil.cpu_percent()

    def start_attempt(self, pickled_attempt: bytes) -> None:
        """A trial that paused in this process, as at the end of a PBT round, continues with its open trainer."""
        attempt = pickle.loads(pickled_attempt) if self._runner else None
        if not (attempt and self._is_continuation(attempt)):
            self._close_trainer()
            if self._has_run:
                self._modules.unload_modules()
            if self._modules.poll_file_changes():  # comparing them with the stored copy costs more than a tiny trial
                use_sweep_code(self._code_directory.parent)
            attempt = pickle.loads(pickled_attempt)
            self._modules.register_config(attempt.config)
            self._files = TrialFiles(self._storage, attempt.directory, attempt.stall_timeout_s)
        self._attempt, self.command, self._has_run = attempt, attempt.command, True

    def run_step(self) -> WorkerMessage:
        if self.command == "confirm":
            return self._confirm_score()
        if self.command == "compete":
            return self._play_matches()
        if self.command == "pause":
            return WorkerMessage(checkpoint=self._save_new_steps(), completed="pause")
        if (runner := self._runner) is None:
            runner = self._open_trainer()
            if self._checkpoint:
                return WorkerMessage(runner.steps, checkpoint=self._checkpoint, is_restored=True)
        if self.command == "train" and not runner.is_trained:
            return self._run_iteration(runner)
        if checkpoint := self._save_new_steps():  # reported before the evaluation, which may be long
            return WorkerMessage(runner.steps, checkpoint=checkpoint)
        return self._finish_trial(runner)

    def save_checkpoint(self) -> Checkpoint | None:
        """Return a checkpoint of the trainer's current state."""
        return self._save_new_steps() or self._checkpoint

    def needs_new_process(self) -> bool:
        """Return whether earlier trials have left module state or so much memory that this process is not reusable."""
        if self._modules.needs_new_process:
            return True
        if self._runner or self._baseline_rss_bytes is None:
            return False
        limit_bytes = 2 * min(self._baseline_rss_bytes, _MAX_BASELINE_RSS_BYTES)
        if _get_rss_bytes() > limit_bytes:
            collect_garbage()
        return _get_rss_bytes() > limit_bytes

    def close(self) -> None:
        self._close_trainer()
        shutil.rmtree(self._scratch_directory, ignore_errors=True)

    def _is_continuation(self, attempt: TrialAttempt) -> bool:
        current = (self._attempt.directory, self._attempt.config, [self._checkpoint])
        return (attempt.directory, attempt.config, attempt.checkpoints[-1:]) == current

    def _close_trainer(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.trainer.close()
        shutil.rmtree(self._work_directory, ignore_errors=True)
        shutil.rmtree(self._output_directory, ignore_errors=True)

    def _create_context(self) -> Surroundings:
        self._work_directory.mkdir(exist_ok=True)
        attempt, scratch = self._attempt, self._scratch_directory
        inputs = {name: stored.fetch_copy(self._storage, scratch) for name, stored in attempt.inputs.items()}
        heartbeat = self._files.send_heartbeat
        return Surroundings(self._work_directory, attempt.simulators, inputs, heartbeat, self._store_model)

    def _open_trainer(self) -> TrainerRunner:
        attempt = self._attempt
        if self._baseline_rss_bytes:
            collect_garbage()  # reference cycles keep an earlier trainer's batches and weights, on a GPU too
        runner = self._runner = TrainerRunner(attempt.config, self._create_context())
        self._baseline_rss_bytes = self._baseline_rss_bytes or _get_rss_bytes()
        self._checkpoint = next(
            (saved for saved in attempt.checkpoints[::-1] if self._try_restore(runner, saved)), None
        )
        if attempt.checkpoints and self._checkpoint is None:
            raise SkysweepError(
                f"{self._storage.uri}/{attempt.checkpoints[-1].path}: is damaged or lost, and no earlier checkpoint is "
                "intact; restore it from a backup, or train from the start under another --name"
            )
        self._saved_at, self._sampled_at = time.monotonic(), -math.inf
        return runner

    def _try_restore(self, runner: TrainerRunner, checkpoint: Checkpoint) -> bool:
        directory = Path(tempfile.mkdtemp(dir=self._work_directory))
        if is_intact := self._files.unpack_checkpoint(checkpoint.path, directory):
            runner.restore_checkpoint(directory, checkpoint.steps, self._attempt.has_copied)
            runner.is_trained = checkpoint.done_for >= self._attempt.config.total_steps
        return is_intact

    def _save_new_steps(self) -> Checkpoint | None:
        """Return None if the latest checkpoint is current."""
        runner = self._runner
        if runner is None or runner.steps == (self._checkpoint.steps if self._checkpoint else 0):
            return None
        path = self._files.save_checkpoint(runner.trainer, runner.steps, self._scratch_directory)
        done_for = self._attempt.config.total_steps if runner.is_trained else 0
        self._checkpoint = Checkpoint(path=path, steps=runner.steps, done_for=done_for)
        self._saved_at = time.monotonic()
        return self._checkpoint

    def _run_iteration(self, runner: TrainerRunner) -> WorkerMessage:
        metrics = runner.run_iteration()
        metrics = self._sample_system_metrics() | metrics
        is_due = runner.is_trained or time.monotonic() - self._saved_at >= self._attempt.checkpoint_interval_s
        checkpoint = self._save_new_steps() if is_due else None
        return WorkerMessage(runner.steps, metrics, checkpoint, is_training_result=True, is_trained=runner.is_trained)

    def _store_model(self) -> None:
        if self._runner and (self._output_directory / "model").is_dir():
            self._files.store_output(self._output_directory, self._runner.steps, self._code_directory, is_final=False)

    def _finish_trial(self, runner: TrainerRunner) -> WorkerMessage:
        metrics = runner.write_output(self._output_directory)
        output = self._files.store_output(self._output_directory, runner.steps, self._code_directory, is_final=True)
        self._close_trainer()
        return WorkerMessage(runner.steps, metrics, is_trained=runner.is_trained, completed="finish", output=output)

    def _confirm_score(self) -> WorkerMessage:
        self._close_trainer()
        attempt, context = self._attempt, self._create_context()
        model_directory = (self._storage / f"{attempt.output}/model").get_local_copy(context.workdir / "model")
        summary = attempt.config.evaluate_again(model_directory, context) or Summary({}, {})
        return WorkerMessage(metrics=filter_loggable_metrics(summary.metrics), completed="confirm")

    def _play_matches(self) -> WorkerMessage:
        from ....agents.policies.team import Team
        from ....agents.ppo.matches import play_match

        def load_team(output: str | None) -> Team:
            with tempfile.TemporaryDirectory(dir=context.workdir) as directory:
                return Team.load((self._storage / f"{output}/model").get_local_copy(Path(directory, "model")))

        self._close_trainer()
        rules, context, win_rates = self._attempt.config, self._create_context(), dict[str, float]()
        assert isinstance(rules, FfPpoConfig)
        home = load_team(self._attempt.output)
        for match in self._attempt.matches:
            seeds = make_episode_seeds(SeedNamespace.TOURNAMENT, match.seed, match.episode_count)
            win_rates[match.away_output] = play_match(rules, home, load_team(match.away_output), context, seeds)
        return WorkerMessage(completed="compete", win_rates=win_rates)

    def _sample_system_metrics(self) -> dict[str, float]:
        """The names are those that MLflow's System metrics tab shows."""
        if time.monotonic() - self._sampled_at < _SYSTEM_METRICS_INTERVAL_S:
            return {}
        self._sampled_at, memory = time.monotonic(), psutil.virtual_memory()
        metrics = {
            "system/cpu_utilization_percentage": psutil.cpu_percent(),
            "system/system_memory_usage_megabytes": memory.used / 1e6,
            "system/system_memory_usage_percentage": memory.percent,
            "system/process_memory_megabytes": _get_rss_bytes() / 1e6,
            "system/disk_usage_percentage": psutil.disk_usage(str(self._scratch_directory)).percent,
        }
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            metrics["system/gpu_0_memory_usage_megabytes"] = torch.cuda.memory_reserved() / 1e6
        return metrics


def _create_scratch_directory() -> Path:
    """Return a directory that is locked while this process lives, and remove those of killed processes."""
    for lock_path in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*/lock"):
        with contextlib.suppress(OSError), lock_path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock_path.parent)
    directory = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    fcntl.flock(os.open(directory / "new", os.O_CREAT), fcntl.LOCK_EX)
    (directory / "new").rename(directory / "lock")
    return directory


def _get_rss_bytes() -> int:
    return psutil.Process().memory_info().rss
