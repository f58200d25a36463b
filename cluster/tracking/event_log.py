"""The append-only event log of a sweep, stored in `spool/`. Segments are written atomically and in order."""

import functools
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from ...core.errors import SkysweepError
from ...core.formats import make_damaged_error
from ..storage import FORMAT, Storage

PARENT = "parent"
NOTE = "mlflow.note.content"  # the tag that MLflow shows as a run's description
MODEL_STEPS = "skysweep.model_steps"
SOURCE_DIRECTORY = "skysweep.folder"  # the directory on the sweep's storage that artifacts or a model were copied from
BEST_TRIAL = "skysweep.best_trial"
# A Markdown link target in a `NOTE`, `run:TRIAL` or `run:TRIAL/METRIC` (URL-encoded), that is resolved to a page's URL.
RUN_LINK = re.compile(r"(?<=\]\()run:(\d+)(?:/([^)]+))?")
Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


class Entry(BaseModel):
    """One update of one run. Its stored timestamp makes sending it idempotent. The field names are a stored format."""

    run: str  # PARENT, or a trial's number
    time_ms: int = 0  # set by the journal; a default read from the clock could be omitted by `exclude_defaults`
    step: int = 0
    metrics: dict[str, float] = {}
    params: dict[str, str] = {}
    tags: dict[str, str] = {}
    texts: dict[str, str] = {}  # artifacts, by file name
    folder: str | None = None  # a directory on the sweep's storage, whose files become artifacts
    status: Status | None = None
    team: str | None = None  # a model directory on the sweep's storage, for the model registry
    team_note: str = ""  # the description of that model's version
    team_tags: dict[str, str] = {}


class Segment(BaseModel):
    entries: list[Entry] = []
    ledger: dict[str, Any] = {}  # the changes to the `SweepState`


def merge_entries(entries: Iterable[Entry]) -> Entry:
    """Return the combined effect of one run's `entries`, without their metrics. `time_ms` is that of the status."""
    merged = Entry(run="")
    for entry in entries:
        merged.run, merged.folder, merged.team = entry.run, entry.folder or merged.folder, entry.team or merged.team
        merged.params |= entry.params
        merged.tags |= entry.tags
        merged.texts |= entry.texts
        if entry.status:
            merged.status, merged.time_ms = entry.status, entry.time_ms
    return merged


def write_segment(storage: Storage, index: int, segment: Segment) -> None:
    storage.write(_get_segment_path(index), gzip.compress(FORMAT.encode(segment.model_dump(exclude_defaults=True)), 1))


def read_segments(storage: Storage, start: int = 0, end: int | None = None) -> Iterator[Segment]:
    """Yield the segments from `start` to `end`, raising if one is missing. Without `end`, stop at the first gap."""
    for index in itertools.count(start) if end is None else range(start, end):
        if (data := storage.read(_get_segment_path(index))) is None:
            if end is None:
                return
            raise _make_missing_error(storage, index)
        yield _decode_segment(data, f"{storage.uri}/{_get_segment_path(index)}")


def read_entries(storage: Storage, segment_count: int | None = None) -> Iterator[Entry]:
    """Yield the entries of the first `segment_count` segments, by default of all, in log order."""
    for segment in read_segments(storage, 0, segment_count):
        yield from segment.entries


def _decode_segment(data: bytes, source: str) -> Segment:
    """An entry without `time_ms` gets the segment's time, so that every read returns the same value."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            segment = Segment.model_validate(FORMAT.decode(file.read(), source))
    except OSError, EOFError, zlib.error:
        raise make_damaged_error(source) from None
    written_ms = max([1000 * (file.mtime or 0), *(entry.time_ms for entry in segment.entries)])
    for entry in segment.entries:
        entry.time_ms = entry.time_ms or written_ms
    return segment


def require_contiguous(storage: Storage, segment_count: int) -> None:
    """Raise unless the log has its first `segment_count` segments and no gap."""
    paths = {f"spool/{name}" for name in (storage / "spool").list() if re.fullmatch(r"\d{8}\.json\.gz", name)}
    for index in range(max(segment_count, len(paths))):
        if _get_segment_path(index) not in paths:
            raise _make_missing_error(storage, index)


def _make_missing_error(storage: Storage, index: int) -> SkysweepError:
    return SkysweepError(
        f"{storage.uri}/{_get_segment_path(index)}: is missing from the event log; restore it from a backup"
    )


def _get_segment_path(index: int) -> str:
    return f"spool/{index:08d}.json.gz"


def filter_loggable_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the finite values of `metrics`, under names that MLflow accepts."""
    return {to_mlflow_name(name): float(value) for name, value in metrics.items() if math.isfinite(value)}


@functools.lru_cache(4096)
def to_mlflow_name(name: str) -> str:
    """Convert `metrics/mAP50(B)` to `metrics/mAP50_B_`. MLflow rejects an entire batch for one invalid name."""
    parts = re.sub(r"[^\w\-. :/]", "_", name)[:250].split("/")
    return "/".join(re.sub(r"^\.+", "_", part) for part in parts if part) or "_"
