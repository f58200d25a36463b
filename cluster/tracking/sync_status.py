"""The progress of replication. The driver imports this without importing MLflow."""

from dataclasses import dataclass, field


@dataclass
class SyncStatus:
    segments: int = 0  # the number of log segments that MLflow has
    error: str | None = None
    experiment_id: str | None = None
    run_ids: dict[str, str] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)  # the keys of deleted runs, which `segments` ignores
