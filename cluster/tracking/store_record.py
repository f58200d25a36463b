"""Recording which MLflow store a sweep is tracked in, so that `clean` never verifies against another one."""

from ...core.errors import SkysweepError
from ..storage import Storage
from .client import get_sqlite_path, get_tracking_uri
from .credentials import redact_credentials
from .runs import list_sweep_run_ids

STORE_RECORD = "tracking.json"


def record_store(storage: Storage, run_id: str | None = None) -> None:
    """`run_id` is any run of the sweep. It identifies the store under another URI too, as through a port-forward."""
    storage.write_json(STORE_RECORD, {"uri": redact_credentials(get_tracking_uri()), "run_id": run_id})


def require_recorded_store(storage: Storage, sweep_id: str) -> None:
    """Raise unless the current store is the recorded one. Without a record, it must already have the sweep's runs."""
    uri, database = redact_credentials(get_tracking_uri()), get_sqlite_path(get_tracking_uri())
    run_ids = [] if database and not database.exists() else list_sweep_run_ids(sweep_id)
    record = storage.read_json(STORE_RECORD) or {}
    has_same_uri = record.get("uri", uri) == uri  # not sufficient: every container has the same default URI
    if record.get("run_id") in run_ids or (has_same_uri and (run_ids or (record and not record["run_id"]))):
        return
    cause = "has no run of it" if has_same_uri else f"is not the store that it was tracked in, {record['uri']}"
    raise SkysweepError(
        f"{storage.uri}: not deleted, because MLflow at {uri} {cause}; set MLFLOW_TRACKING_URI to the sweep's store, "
        "or pass --use-this-store to copy the sweep to this one first"
    )
