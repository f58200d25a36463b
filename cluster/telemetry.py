"""Environment variables that disable the telemetry of Ray, MLflow and ONNX Runtime."""

import os

OFFLINE_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
}
# A pool of simulators is many actors by design. Ray reads this on import, like the variables above.
_QUIET_ENV = {"RAY_DEDUP_LOGS_SKIP_REGEX": "worker processes have been started on node"}


def disable_telemetry() -> None:
    """Call before importing any of them. Child processes inherit the variables."""
    for name, value in (OFFLINE_ENV | _QUIET_ENV).items():
        os.environ.setdefault(name, value)
