"""The MLflow runs of one sweep, and the idempotent writes of their results and artifacts."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from mlflow.entities import Metric, Param, Run, RunInfo, RunTag
from mlflow.exceptions import MlflowException

from ...core.errors import SkysweepError
from ..storage import Storage
from .client import Artifacts, connect, find_experiment, search_runs
from .event_log import MODEL_STEPS, NOTE, PARENT, RUN_LINK, SOURCE_DIRECTORY, Entry, merge_entries, to_mlflow_name

RESULTS, ARTIFACTS, REGISTRY = PARTS = "results", "artifacts", "registry"  # replicated independently
MAX_TEXT_LENGTH = 5000
_SYNCED = "skysweep.synced"  # tag of the root run: the segment count that all parts of all runs have
_SENT = "skysweep.sent."  # prefix of a tag of each run: the segment count that one of its parts has
_NOTE_END = "<!-- Write your own notes below. What is above this line is replaced as the run goes on. -->"
_UNMARKED_NOTE = "Curves, parameter importance and flights are under"  # starts a generated note without `_NOTE_END`


class SweepRuns:
    """Runs are keyed as in the event log: `PARENT` or a trial number."""

    def __init__(self, storage: Storage, sweep_id: str) -> None:
        self.client, self.storage, self._sweep_id = connect(), storage, sweep_id
        self.experiment_id = find_experiment(self.client)
        self.infos: dict[str, RunInfo] = {}
        self.deleted: set[str] = set()
        self.offsets: dict[tuple[str, str], int] = {}  # the `_SENT` tags at connection time, by part and key
        self.synced_count = 0
        self.is_stale = False  # whether MLflow may have other runs than `infos`
        self._directories: dict[str, str | None] = {}  # the `SOURCE_DIRECTORY` tags
        self._accepts_colons, self._max_param_length = True, MAX_TEXT_LENGTH
        for key, run in self.search():
            self.infos[key], self._directories[key] = run.info, run.data.tags.get(SOURCE_DIRECTORY)
            self.synced_count = max(self.synced_count, int(run.data.tags.get(_SYNCED, 0)))
            if run.info.lifecycle_stage == "deleted":
                self.deleted.add(key)
            for part in PARTS:
                count, _, status = run.data.tags.get(_SENT + part, "0").partition(" ")
                self.offsets[part, key] = int(count) if status in ("", run.info.status) else 0

    @property
    def root_key(self) -> str | None:
        return PARENT if PARENT in self.infos else next(iter(self.infos), None)

    def search(self) -> Iterator[tuple[str, Run]]:
        query = f"tags.`skysweep.sweep_id` = '{self._sweep_id}'"
        for run in search_runs(self.client, [self.experiment_id], query, with_deleted=True):
            yield run.data.tags["skysweep.trial"], run

    def get_info(self, key: str) -> RunInfo:
        if key not in self.infos or key in self.deleted:
            raise SkysweepError(f"MLflow's run of trial {key} is missing or deleted; restore it if it is deleted")
        return self.infos[key]

    def get_parent_tag(self, key: str) -> dict[str, str]:
        return {"mlflow.parentRunId": self.infos[PARENT].run_id} if key != PARENT and PARENT in self.infos else {}

    def create_run(self, entry: Entry) -> None:
        tags = {"skysweep.sweep_id": self._sweep_id, "skysweep.trial": entry.run} | self.get_parent_tag(entry.run)
        try:
            run = self.client.create_run(self.experiment_id, entry.time_ms, tags, entry.tags.get("mlflow.runName"))
        except Exception:
            self.is_stale = True  # the request may have succeeded although its response was lost
            raise
        self.infos[entry.run] = run.info

    def check_deleted(self, key: str) -> bool:
        """Query a run after a rejected write, which is how a deletion by the user becomes visible."""
        try:
            if key in self.infos and self.client.get_run(self.infos[key].run_id).info.lifecycle_stage == "deleted":
                self.deleted.add(key)
        except Exception as error:
            self.is_stale |= getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"
        return key in self.deleted

    def store_synced_count(self, segment_count: int) -> None:
        if segment_count > self.synced_count and (key := self.root_key) and key not in self.deleted:
            try:
                self.client.set_tag(self.infos[key].run_id, _SYNCED, segment_count)
                self.synced_count = segment_count
            except MlflowException:
                if not self.check_deleted(key):
                    raise

    def store_offset(self, part: str, key: str, segment_count: int, tags: dict[str, str]) -> None:
        tags = tags | {_SENT + part: str(segment_count)}
        self.client.log_batch(self.infos[key].run_id, tags=list(itertools.starmap(RunTag, tags.items())))

    def send_results(self, entries: list[Entry], segment_count: int) -> None:
        """Log the params, tags, metrics and status of one run's `entries`."""
        merged = merge_entries(entries)
        key, tags, status = merged.run, merged.tags, merged.status
        tags.pop(MODEL_STEPS, None)  # announces the model, so it is set with the artifacts
        user_notes = self._read_user_notes(key) if NOTE in tags else ""
        if key not in self.infos:
            self.create_run(entries[0])
            tags.pop("mlflow.runName", None)
            status = None if status == "RUNNING" else status
        elif merged.params:  # the run is being resent from its start, possibly under a new parent
            tags |= self.get_parent_tag(key)
        if NOTE in tags:
            tags[NOTE] = f"{RUN_LINK.sub(self._resolve_link, tags[NOTE])}\n\n{_NOTE_END}{user_notes}"
        tags[_SENT + RESULTS] = f"{segment_count} {status or ''}".strip()  # valid only once the run has that status
        self._log_batches(self.infos[key].run_id, entries, merged)
        if status == "RUNNING":
            self.client.update_run(self.infos[key].run_id, status)
        elif status:
            self.client.set_terminated(self.infos[key].run_id, status, merged.time_ms)

    def send_artifacts(self, entries: list[Entry], segment_count: int) -> None:
        """Upload one run's texts and its latest directory, which replaces the files of the previous one."""
        merged, tags = merge_entries(entries), {}
        artifacts = Artifacts(self.get_info(merged.run).artifact_uri)
        with tempfile.TemporaryDirectory() as text_directory, tempfile.TemporaryDirectory() as copy_directory:
            for name, text in merged.texts.items():
                Path(text_directory, name).write_bytes(text.encode())
            artifacts.upload(Path(text_directory))
            if merged.folder and artifacts.upload((self.storage / merged.folder).get_local_copy(Path(copy_directory))):
                tags = {name: value for name, value in merged.tags.items() if name == MODEL_STEPS}
                tags[SOURCE_DIRECTORY] = merged.folder
                if previous := self._directories.get(merged.run):
                    for name in set((self.storage / previous).list()) - set((self.storage / merged.folder).list()):
                        with contextlib.suppress(MlflowException, OSError):  # a server may permit only writes
                            artifacts.delete(name)
                self._directories[merged.run] = merged.folder
        self.store_offset(ARTIFACTS, merged.run, segment_count, tags)

    def _resolve_link(self, match: re.Match[str]) -> str:
        run_id = self.infos[match[1]].run_id if match[1] in self.infos else ""
        if not match[2]:
            return f"#/experiments/{self.experiment_id}/runs/{run_id}?workflowType=machine_learning"
        query = f'runs=["{run_id}"]&experiments=["{self.experiment_id}"]&metric="{match[2]}"&x_axis=step'
        return "#/metric?" + quote(f'{query}&plot_metric_keys=["{match[2]}"]&workflowType=machine_learning', "%&=")

    def _read_user_notes(self, key: str) -> str:
        note = self.client.get_run(self.infos[key].run_id).data.tags.get(NOTE, "") if key in self.infos else ""
        _, marker, user_notes = note.partition(_NOTE_END)
        return user_notes if marker or not note or note.startswith(_UNMARKED_NOTE) else f"\n\n{note}"

    def _log_batches(self, run_id: str, entries: list[Entry], merged: Entry) -> None:
        """Older servers reject colons in names, and params of over 500 characters. Adapt to each after a rejection."""
        limits = accepts_colons, max_length = self._accepts_colons, self._max_param_length

        def convert_name(name: str) -> str:
            return name if accepts_colons else name.replace(":", "_")

        metrics = [Metric(convert_name(k), v, e.time_ms, e.step) for e in entries for k, v in e.metrics.items()]
        params = [Param(convert_name(to_mlflow_name(k)), v[:max_length]) for k, v in merged.params.items()]
        tags = [RunTag(convert_name(to_mlflow_name(k)), v[:MAX_TEXT_LENGTH]) for k, v in merged.tags.items()]
        # A request takes 1,000 items, of which 100 params and 100 tags. The last request carries the `_SENT` tag.
        request_count = max(len(metrics) // 800, len(params) // 100, len(tags) // 100) + 1
        try:
            for index in reversed(range(request_count)):
                batch = metrics[index::request_count], params[index::request_count], tags[::-1][index::request_count]
                self.client.log_batch(run_id, *batch)
        except MlflowException as error:
            self._accepts_colons &= "Names may only contain" not in error.message
            if re.search(r"Param value.*exceeded length limit", error.message, re.DOTALL):
                self._max_param_length = 500
            if limits == (self._accepts_colons, self._max_param_length):
                raise
            self._log_batches(run_id, entries, merged)
