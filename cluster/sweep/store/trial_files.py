"""The files that a trial's process writes to the sweep's storage: checkpoints, output and heartbeats."""

import contextlib
import io
import shutil
import tempfile
import time
import uuid
import zipfile
from pathlib import Path

from ....agents.trial import Trainer
from ....core.user_code.snapshot import CODE
from ...storage import Storage, StorageError
from .sweep_manifest import require_sweep_exists

SUMMARY = "summary.json"
_HEARTBEATS_PER_TIMEOUT = 8  # how often within `sweep.stall_s` a heartbeat is written, and polled
_HEARTBEAT_FILE, _STORED_OUTPUT_FILE = "alive", "kept.json"


class TrialFiles:
    def __init__(self, storage: Storage, trial_directory: str, stall_timeout_s: float) -> None:
        self._storage, self._trial_directory = storage, trial_directory
        self._heartbeat_interval_s, self._heartbeat_at = stall_timeout_s / _HEARTBEATS_PER_TIMEOUT, time.monotonic()
        self._interim_output: str | None = None

    def save_checkpoint(self, trainer: Trainer, steps: int, scratch_directory: Path) -> str:
        buffer = io.BytesIO()
        with tempfile.TemporaryDirectory(dir=scratch_directory) as directory, zipfile.ZipFile(buffer, "w") as archive:
            trainer.save(Path(directory))
            for file in Path(directory).rglob("*"):
                archive.write(file, file.relative_to(directory))
        path = f"{self._trial_directory}/checkpoints/{steps:012d}-{uuid.uuid4().hex[:6]}.zip"
        require_sweep_exists(self._storage)
        self._storage.write(path, buffer.getvalue())
        return path

    def unpack_checkpoint(self, path: str, directory: Path) -> bool:
        """Return False if the checkpoint at `path` is missing or corrupt."""
        try:
            with zipfile.ZipFile(io.BytesIO(self._storage.read(path) or b"")) as archive:
                archive.extractall(directory)
        except zipfile.BadZipFile, EOFError, NotImplementedError, ValueError:
            return False
        return True

    def store_output(self, directory: Path, steps: int, code_directory: Path, is_final: bool) -> str:
        """Upload `directory` under a new name, so that the previous output stays intact until this one is complete."""
        if (directory / "model").is_dir() and any(code_directory.iterdir()):
            shutil.copytree(code_directory, directory / "model" / CODE, dirs_exist_ok=True)
        output = f"{self._trial_directory}/output-{steps}-{uuid.uuid4().hex[:6]}"
        require_sweep_exists(self._storage)
        (self._storage / output).upload(directory)
        if self._interim_output or not is_final:
            record = {"output": output, "steps": steps}
            self._storage.write_json(f"{self._trial_directory}/{_STORED_OUTPUT_FILE}", record)
        if self._interim_output:
            self._storage.delete_directory(self._interim_output)
        self._interim_output = None if is_final else output
        return output

    def send_heartbeat(self) -> None:
        if time.monotonic() - self._heartbeat_at >= self._heartbeat_interval_s:
            self._heartbeat_at = time.monotonic()
            with contextlib.suppress(StorageError):  # the driver gets the same error, and reports it
                require_sweep_exists(self._storage)
                self._storage.write(f"{self._trial_directory}/{_HEARTBEAT_FILE}", uuid.uuid4().hex.encode())


class StallDetector:
    """The driver's side of `TrialFiles.send_heartbeat`."""

    def __init__(self, storage: Storage, trial_directory: str, timeout_s: float) -> None:
        self._storage, self._timeout_s = storage / trial_directory, timeout_s
        self._heartbeat: bytes | None = None
        self.reset_timer()

    def reset_timer(self) -> None:
        self._active_at = self._polled_at = time.monotonic()

    def check_heartbeat(self) -> TimeoutError | None:
        """Return an error if there was no new heartbeat and no `reset_timer` within `timeout_s`."""
        if (now := time.monotonic()) - self._polled_at < self._timeout_s / _HEARTBEATS_PER_TIMEOUT:
            return None
        self._polled_at = now
        if (heartbeat := self._storage.read(_HEARTBEAT_FILE)) != self._heartbeat:
            self._heartbeat, self._active_at = heartbeat, now
        if now - self._active_at <= self._timeout_s:
            return None
        return TimeoutError(f"reported nothing for sweep.stall_s, {self._timeout_s:g} s")


def find_stored_output(storage: Storage, trial_directory: str, steps: int) -> str | None:
    """Return the output that the trial stored at `steps`, before an evaluation that did not complete."""
    record = storage.read_json(f"{trial_directory}/{_STORED_OUTPUT_FILE}")
    return record["output"] if record and record["steps"] == steps else None
