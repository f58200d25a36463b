"""Reading a sweep back from MLflow and comparing it with the event log."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from mlflow.entities import Run

from ..storage import Storage
from .client import Artifacts, translate_errors
from .event_log import MODEL_STEPS, Entry, merge_entries, read_entries, to_mlflow_name
from .registry import find_version, get_model_name
from .sweep_runs import MAX_TEXT_LENGTH, PARTS, SweepRuns


@translate_errors("reading back")
def find_discrepancies(
    storage: Storage, sweep_id: str, segment_count: int, verifies_contents: bool
) -> dict[tuple[str, str], str]:
    """Describe the first missing item of each part of each run, keyed by (part, run key). Deleted runs are skipped.

    If `verifies_contents`, count the points of every metric and compare file contents. Otherwise count one metric of
    each entry, which detects a lost entry, and compare file sizes.
    """
    entries: dict[str, list[Entry]] = defaultdict(list)  # those that have more than metrics
    point_counts: dict[str, Counter[str]] = defaultdict(Counter)
    counted_metrics: dict[str, set[str]] = defaultdict(set)
    for entry in read_entries(storage, segment_count):
        entries[entry.run] += [entry] if entry.model_fields_set - {"run", "time_ms", "step", "metrics"} else []
        point_counts[entry.run].update(entry.metrics.keys())
        if verifies_contents or counted_metrics[entry.run].isdisjoint(entry.metrics):
            counted_metrics[entry.run].update(entry.metrics if verifies_contents else list(entry.metrics)[-1:])
    runs = SweepRuns(storage, sweep_id)
    discrepancies: dict[tuple[str, str], str] = {}
    for key, run in runs.search():
        expected = merge_entries(entries.pop(key, []))
        if key not in runs.deleted:
            results = _check_results(runs, run, expected, point_counts[key], counted_metrics[key])
            checks = results, _check_artifacts(runs, run, expected, verifies_contents), _check_registry(runs, expected)
            items = (next(check, None) for check in checks)
            discrepancies |= {(part, key): item for part, item in zip(PARTS, items, strict=True) if item}
    return discrepancies | {(part, key): "its run" for key in entries for part in PARTS}


def _check_results(
    runs: SweepRuns, run: Run, expected: Entry, point_counts: Counter[str], counted_metrics: set[str]
) -> Iterator[str]:
    if run.info.status != (expected.status or "RUNNING"):
        yield f"its status, {expected.status}"
    for name in map(to_mlflow_name, expected.params):
        if not {name, name.replace(":", "_")} & run.data.params.keys():
            yield f"the param {name}"
    tags = {name: value for name, value in expected.tags.items() if name.startswith("skysweep.")}  # users edit others
    for name, value in (tags | runs.get_parent_tag(expected.run)).items():
        if name != MODEL_STEPS and run.data.tags.get(name, "") != value[:MAX_TEXT_LENGTH]:
            yield f"the tag {name}"
    for name, count in point_counts.items():
        if not (stored_names := {name, name.replace(":", "_")} & run.data.metrics.keys()):
            yield f"the metric {name}"
        histories = (runs.client.get_metric_history(run.info.run_id, stored) for stored in stored_names)
        if count > 1 and name in counted_metrics and sum(map(len, histories)) < count:
            yield f"points of {name}"


def _check_artifacts(runs: SweepRuns, run: Run, expected: Entry, verifies_contents: bool) -> Iterator[str]:
    directory, artifacts = runs.storage / str(expected.folder), Artifacts(run.info.artifact_uri)
    stored_sizes, file_sizes = artifacts.list_sizes(), directory.list_sizes() if expected.folder else {}
    texts = {name: text.encode() for name, text in expected.texts.items()}
    if expected.folder and not file_sizes and stored_sizes.keys() <= texts.keys():
        yield f"the files of {expected.folder}, which are also missing from the storage"
    for name, size in ({name: len(text) for name, text in texts.items()} | file_sizes).items():
        if stored_sizes.get(name, -1) not in (size, None):
            yield f"the artifact {name}"
        elif verifies_contents and artifacts.read(name) != (
            directory.read(name) if name in file_sizes else texts[name]
        ):
            yield f"the content of {name}"
    if run.data.tags.get(MODEL_STEPS) != expected.tags.get(MODEL_STEPS):
        yield f"the model in {expected.folder}"


def _check_registry(runs: SweepRuns, expected: Entry) -> Iterator[str]:
    if expected.team and not find_version(runs, get_model_name(runs), expected.team):
        yield "its registered model"
