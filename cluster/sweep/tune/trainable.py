"""The trainable that Tune schedules and reuses. It receives an attempt from the driver, and runs it in a `Worker`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
from ray import tune

from ...gc_tuning import defer_garbage_collection
from ...storage import Storage
from ..execution.worker import Command, Worker

MESSAGE_KEY = "skysweep"  # the key of a result that holds a `WorkerHandshake` or a `WorkerMessage`
POINTER_FILE = "pointer.json"


@dataclass(frozen=True)
class WorkerHandshake:
    """A trial's first result, which is returned immediately."""

    actor: Any
    needs_new_process: bool
    is_node_low_on_memory: bool  # before the trial has allocated any


class SweepTrainable(tune.Trainable):
    """A Tune trial's config holds only the searched values, so that Tune's schedulers can copy and mutate it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"  # the user's modules and files are in the working directory
        defer_garbage_collection()
        self._worker: Worker | None = None
        self._pending_attempt: tuple[Storage, bytes] | None = None
        self._has_sent_handshake = False
        super().__init__(*args, **kwargs)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._has_sent_handshake = False
        return True

    def step(self) -> dict[str, Any]:
        if not self._has_sent_handshake:
            self._has_sent_handshake = True
            threshold = float(os.getenv("RAY_memory_usage_threshold", "0.95"))  # noqa: SIM112
            is_low_on_memory = psutil.virtual_memory().percent >= 100 * threshold
            needs_new_process = self._worker is not None and self._worker.needs_new_process()
            actor = ray.get_runtime_context().current_actor
            return {MESSAGE_KEY: WorkerHandshake(actor, needs_new_process, is_low_on_memory)}
        if self._pending_attempt:
            (storage, pickled_attempt), self._pending_attempt = self._pending_attempt, None
            self._worker = self._worker or Worker(storage)
            self._worker.start_attempt(pickled_attempt)
        assert self._worker
        return {MESSAGE_KEY: self._worker.run_step()}

    def set_attempt(self, storage: Storage, pickled_attempt: bytes) -> None:
        """The attempt starts in `step`, where an exception reaches Tune."""
        self._pending_attempt = storage, pickled_attempt

    def set_command(self, command: Command) -> None:
        if self._worker:
            self._worker.command = command

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Only Tune's schedulers request this. It writes a pointer to a checkpoint in the sweep's storage."""
        checkpoint = self._worker and self._worker.save_checkpoint()
        Path(checkpoint_dir, POINTER_FILE).write_text(
            json.dumps([self.trial_id, checkpoint and checkpoint.model_dump()])
        )

    def load_checkpoint(self, checkpoint: Any) -> None:
        """The driver reads the pointer, and names the checkpoint in the attempt."""

    def cleanup(self) -> None:
        if self._worker:
            self._worker.close()
