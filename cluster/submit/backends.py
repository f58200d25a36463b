"""Selecting a job backend, and storing the backend that each sweep was submitted to."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from ...core.formats import Format
from ...core.paths import get_data_directory
from .job import JobBackend

_RECORD_FORMAT = Format(1)


@dataclass(frozen=True)
class Address:
    """A Ray job server if `ray` is set. Otherwise Kubernetes, with the kubeconfig's defaults for unset fields."""

    ray: str | None = None
    context: str | None = None
    namespace: str | None = None

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return the job server in `RAY_API_SERVER_ADDRESS` or `RAY_ADDRESS`, if either is an HTTP URL."""
        address = (os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS", "")).strip()
        return cls(ray=address) if address.startswith(("http://", "https://")) else None

    @classmethod
    def load(cls, name: str) -> Self | None:
        """Return the address that this machine last submitted the sweep `name` to."""
        return cls(**_RECORD_FORMAT.read(path)) if (path := _get_record_path(name)).is_file() else None

    def save(self, name: str) -> None:
        path = _get_record_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}")
        _RECORD_FORMAT.write(temporary_path, dataclasses.asdict(self))
        temporary_path.replace(path)

    def connect(self) -> JobBackend:
        if self.ray:
            from .ray_job_backend import RayJobBackend

            return RayJobBackend(self.ray)
        from .kubernetes.backend import KubernetesBackend

        return KubernetesBackend(self.context, self.namespace)


def _get_record_path(name: str) -> Path:
    return get_data_directory() / "submitted" / f"{quote(name, safe='')}.json"
