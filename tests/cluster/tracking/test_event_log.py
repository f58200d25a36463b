import gzip
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from skysweep.cluster.storage import open_storage
from skysweep.cluster.sweep.store.sweep_state import Journal
from skysweep.cluster.tracking.event_log import (
    Entry,
    Segment,
    filter_loggable_metrics,
    read_segments,
    to_mlflow_name,
    write_segment,
)
from skysweep.core.errors import SkysweepError


@given(st.text() | st.text("a./ (", max_size=300))
@example("../up")
@example("a/" * 200)
def test_safe_name_is_accepted_by_mlflow(name):
    _validate_metric_name(to_mlflow_name(name))
    assert to_mlflow_name(to_mlflow_name(name)) == to_mlflow_name(name)


def test_only_finite_values_are_logged():
    assert filter_loggable_metrics({"train/return": 1, "a": float("nan"), "b": float("inf")}) == {"train/return": 1.0}


def test_segments_round_trip_in_order(tmp_path):
    storage = open_storage(str(tmp_path))
    segments = [Segment(entries=[Entry(run="0", time_ms=7 + step, metrics={"a": 0.1 * step})]) for step in range(3)]
    for number, segment in enumerate(segments):
        write_segment(storage, number, segment)
    assert list(read_segments(storage, 1)) == segments[1:]


def test_entry_keeps_timestamp_equal_to_current_time(tmp_path):
    journal = Journal(open_storage(str(tmp_path)), lambda: None)
    with mock.patch("time.time", return_value=1000.25):
        journal.log(Entry(run="0"))
        journal.flush()
    assert next(read_segments(journal.storage)).entries[0].time_ms == 1_000_250


@pytest.mark.parametrize(("first_ms", "last_ms"), [(999_000, 1_000_000), (1_000_250, 1_000_250)])
def test_entry_without_timestamp_gets_segment_time(tmp_path, first_ms, last_ms):
    storage = open_storage(str(tmp_path))
    stored = b'{"format": 1, "entries": [{"run": "0", "time_ms": %d}, {"run": "0"}]}' % first_ms
    storage.write("spool/00000000.json.gz", gzip.compress(stored, mtime=1000))
    assert [entry.time_ms for entry in next(read_segments(storage)).entries] == [first_ms, last_ms]


@pytest.mark.parametrize(
    ("data", "cause"), [(gzip.compress(b'{"format": 2}', mtime=0), "upgrade"), (b"\x1f\x8b", "damaged")]
)
def test_newer_or_damaged_segment_is_rejected(tmp_path, data, cause):
    storage = open_storage(str(tmp_path))
    storage.write("spool/00000000.json.gz", data)
    with pytest.raises(SkysweepError, match=cause):
        list(read_segments(storage))
