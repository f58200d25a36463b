"""A sweep's state, and its journal on the storage.

State changes and results are written to the same event log segments, in order. A checkpoint is therefore recorded
only after its file and every earlier result are stored, and steps that a crash loses are trained again.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ....core.errors import SkysweepError
from ...storage import Storage
from ...tracking.event_log import Entry, Segment, Status, read_segments, write_segment

TrialState = Literal["waiting", "running", "finished", "pruned", "cut", "failed"]
SweepStatus = Literal["running", "finished", "stopped", "interrupted", "failed"]
SNAPSHOT = "state.json"
_SEGMENT_INTERVAL_S = 2
_SEGMENTS_PER_SNAPSHOT = 30


class Checkpoint(BaseModel):
    path: str  # under the sweep's storage; in another trial's directory after a PBT copy
    steps: int  # of the trial that holds this record
    done_for: int = 0  # the `total_steps` for which training was complete, or 0


class RoundSnapshot(BaseModel):
    """A trial at the end of a PBT round, which trials that reach that round later may copy."""

    path: str
    values: dict[str, Any]


class Trial(BaseModel):
    number: int
    setting: int  # shared by its other seeds
    seed_offset: int
    values: dict[str, Any]  # one for each dimension of the sweep; PBT changes them
    state: TrialState = "waiting"
    total_steps: int = 0
    first_total_steps: int = 0  # under the first start's budget, which determines the rungs
    steps: int = 0  # a restore lowers it; a PBT copy does not change it
    logged_steps: int = 0  # the maximum of `steps` so far
    recorded_steps: int | None = None  # the last step whose metrics are in the event log
    curve_stride: int = 0  # between the steps at which its setting's seeds all log their curves
    curve_steps: int = 0  # the latest of those that it has logged
    iterations: int = 0  # results with new steps
    trained_s: float = 0
    checkpoints: list[Checkpoint] = []  # oldest first
    latest: float | None = None  # of the progress metric
    rungs: list[float] = []  # the progress metric at each ASHA rung or PBT round
    pruned: bool = False
    judged_rungs: int = 0  # the last round at which PBT ranked it
    snapshots: dict[int, RoundSnapshot] = {}  # by round
    copies: list[dict[str, Any]] = []
    starts: int = 0
    restores: int = 0
    failures: int = 0  # since its latest checkpoint
    error: str | None = None
    waits_for: str | None = None  # set while the cluster lacks resources for it or its simulators
    diverged: bool = False
    output: str | None = None  # the directory that `finish` wrote
    output_steps: int | None = None
    score: float | None = None
    episodes: int = 0  # of which `score` is the success rate, if it is one
    episode_successes: str = ""  # "1" or "0" for each evaluation episode, in seed order
    confirmed: bool = False
    confirmed_score: float | None = None
    matches: dict[str, float] = {}  # its win rate in each home match of a tournament, by the opponent's `output`
    win_rate: float | None = None  # over the whole tournament
    tournament_episodes: int = 0  # of which `win_rate` is the mean

    @property
    def directory(self) -> str:
        return f"trials/{self.number:04d}"

    @property
    def saved_steps(self) -> int:
        return self.checkpoints[-1].steps if self.checkpoints else 0

    @property
    def is_open(self) -> bool:
        return self.state in ("waiting", "running")

    def list_checkpoint_paths(self) -> list[str]:
        return [saved.path for saved in self.checkpoints] + [saved.path for saved in self.snapshots.values()]

    def status(self, sweep_is_live: bool) -> Status:
        if self.is_open:
            return "RUNNING" if sweep_is_live else "KILLED"
        return "FAILED" if self.state == "failed" else "FINISHED"


class Totals(BaseModel):
    state: SweepStatus = "running"
    error: str | None = None
    steps: int = 0
    time_s: float = 0
    reported_steps: int | None = None  # the step of the latest `best/*` metrics of the parent run


class SweepState(BaseModel):
    segments: int = 0
    totals: Totals = Totals()
    trials: dict[int, Trial] = {}

    @classmethod
    def read(cls, storage: Storage) -> SweepState:
        try:
            state = cls.model_validate(storage.read_json(SNAPSHOT) or {})
        except SkysweepError, ValidationError:  # the snapshot is only a cache of the event log
            if next(read_segments(storage), None) is None:
                raise
            state = cls()
        for segment in read_segments(storage, state.segments):
            changes = cls.model_validate(segment.ledger)
            state.segments, state.totals = state.segments + 1, changes.totals
            state.trials.update(changes.trials)
        return state

    def counts(self) -> dict[str, int]:
        return dict(Counter(trial.state for trial in self.trials.values()))


class Journal:
    """Writes state changes from a background thread, so that slow storage does not delay trials."""

    def __init__(self, storage: Storage, check_lock: Callable[[], None]) -> None:
        self.ledger = SweepState.read(storage)
        self.storage, self._check_lock = storage, check_lock
        self.pinned: dict[int, list[str]] = {}  # for each trial, checkpoints to retain although no record names them
        self._entries: list[Entry] = []
        self._changed: dict[int, Trial] = {}
        self._to_prune: dict[int, Trial] = {}
        self._writer = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None
        self._segment_started_at = time.monotonic()

    def log(self, entry: Entry) -> None:
        entry.time_ms = entry.time_ms or int(time.time() * 1000)
        self._entries.append(entry)

    def mark_changed(self, trial: Trial, prune: bool = False) -> None:
        self.ledger.trials[trial.number] = self._changed[trial.number] = trial
        if prune and trial.checkpoints:
            self._to_prune[trial.number] = trial

    def flush_if_due(self) -> None:
        """Start writing the next segment if it is due. Raise the error of a write that failed."""
        if (
            self._pending_write is None or self._pending_write.done()
        ) and time.monotonic() - self._segment_started_at >= _SEGMENT_INTERVAL_S:
            self._wait_for_write()
            if self._entries or self._changed:
                self._start_write(snapshot=self.ledger.segments % _SEGMENTS_PER_SNAPSHOT == _SEGMENTS_PER_SNAPSHOT - 1)

    def flush(self) -> None:
        self._wait_for_write()
        self._start_write(snapshot=True)
        self._wait_for_write()

    def _wait_for_write(self) -> None:
        if self._pending_write:
            self._pending_write.result()  # a failure is raised again, so that no segment follows a gap

    def _start_write(self, snapshot: bool) -> None:
        state = self.ledger
        changes = SweepState(totals=state.totals, trials=self._changed).model_dump(mode="json", exclude_defaults=True)
        segment = Segment(entries=self._entries, ledger=changes)
        state.segments += 1
        full_state = state.model_dump(mode="json", exclude_defaults=True) if snapshot else None
        latest_steps = {
            f"{trial.directory}/checkpoints": trial.checkpoints[-1].steps for trial in self._to_prune.values()
        }
        trials = state.trials.values() if latest_steps else ()
        retained_paths = {path for trial in trials for path in trial.list_checkpoint_paths()}
        retained_paths.update(*self.pinned.values())
        self._entries, self._changed, self._to_prune, self._segment_started_at = [], {}, {}, time.monotonic()
        self._pending_write = self._writer.submit(
            self._write_segment, state.segments - 1, segment, full_state, latest_steps, retained_paths
        )

    def _write_segment(
        self,
        number: int,
        segment: Segment,
        full_state: dict[str, Any] | None,
        latest_steps: dict[str, int],
        retained_paths: set[str],
    ) -> None:
        self._check_lock()
        write_segment(self.storage, number, segment)
        if full_state is not None:
            self.storage.write_json(SNAPSHOT, full_state)
        for directory, steps in latest_steps.items():
            for name in (self.storage / directory).list():
                with contextlib.suppress(ValueError):  # a later checkpoint may not be recorded yet
                    if int(name.partition("-")[0]) <= steps and f"{directory}/{name}" not in retained_paths:
                        self.storage.delete(f"{directory}/{name}")
