"""The storage of sweeps: a local directory or an S3 prefix. Every write is atomic."""

import contextlib
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..core.errors import SkysweepError
from ..core.formats import Format
from ..core.paths import get_data_directory

FORMAT = Format(1)
_PARTIAL = ".partial"


class StorageError(SkysweepError):
    """The storage is full or unreachable. This does not count as a failure of a trial."""


@dataclass(frozen=True)
class Storage(ABC):
    uri: str

    def __truediv__(self, name: str) -> Storage:
        return type(self)(f"{self.uri}/{name}")

    def get_filesystem(self) -> tuple[Any, str]:
        """Return the Arrow file system and the path of this storage. The file system is None for a local path."""
        return (
            (_get_s3_filesystem(), self.uri.removeprefix("s3://")) if self.uri.startswith("s3://") else (None, self.uri)
        )

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Return the file's content, or None if it does not exist."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def list(self, recursive: bool = True) -> list[str]:
        """Return the relative paths of all files or, if not `recursive`, the names of the direct children."""

    @abstractmethod
    def list_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every completely written file, keyed by relative path."""

    @abstractmethod
    def delete_directory(self, name: str) -> None:
        """Delete the directory `name` recursively."""

    def read_json(self, name: str) -> dict[str, Any] | None:
        """S3 truncates a file that grows during a read, so raise only if two reads return the same invalid data."""
        data = self.read(name)
        while data is not None:
            try:
                return FORMAT.decode(data, f"{self.uri}/{name}")
            except SkysweepError:
                previous, data = data, self.read(name)
                if data == previous:
                    raise
        return None

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write(name, FORMAT.encode(content))

    def upload(self, directory: Path) -> None:
        for path in directory.rglob("*"):
            if path.is_file():
                self.write(path.relative_to(directory).as_posix(), path.read_bytes())

    def get_local_copy(self, cache_directory: Path) -> Path:
        """Return a read-only local directory with these files. Remote files are downloaded to `cache_directory`."""
        cache_directory.mkdir(parents=True, exist_ok=True)
        for name in self.list():
            (cache_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (cache_directory / name).write_bytes(self.read(name) or b"")
        return cache_directory

    @contextlib.contextmanager
    def _translate_errors(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or " ".join(str(error).split())
            raise StorageError(f"{self.uri}/{name}: {cause}; free or repair the storage and run again") from None


class _LocalStorage(Storage):
    def read(self, name: str) -> bytes | None:
        with self._translate_errors(name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.uri, name).read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        path = Path(self.uri, name)
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
        with self._translate_errors(name):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with self._translate_errors(name):
            Path(self.uri, name).unlink(missing_ok=True)

    def list(self, recursive: bool = True) -> list[str]:
        root = Path(self.uri)
        with self._translate_errors():
            paths = filter(Path.is_file, root.rglob("*")) if recursive else root.glob("*")
            return sorted(path.relative_to(root).as_posix() for path in paths)

    def list_sizes(self) -> dict[str, int]:
        with self._translate_errors():
            return {name: Path(self.uri, name).stat().st_size for name in self.list() if not name.endswith(_PARTIAL)}

    def delete_directory(self, name: str) -> None:
        with self._translate_errors(name), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(Path(self.uri, name))

    def get_local_copy(self, cache_directory: Path) -> Path:
        return Path(self.uri) if Path(self.uri).is_dir() else super().get_local_copy(cache_directory)


class _S3Storage(Storage):
    @property
    def _path(self) -> str:
        return self.uri.removeprefix("s3://")

    def read(self, name: str) -> bytes | None:
        """Retry once: Arrow raises one of several errors if the file is deleted between opening and reading."""
        path = f"{self._path}/{name}"
        with self._translate_errors(name), contextlib.suppress(FileNotFoundError):
            with _get_s3_filesystem().open_input_file(path) as file, contextlib.suppress(OSError):
                return file.read()
            with _get_s3_filesystem().open_input_file(path) as file:
                return file.read()
        return None

    def write(self, name: str, data: bytes) -> None:
        with (
            self._translate_errors(name),
            _get_s3_filesystem().open_output_stream(f"{self._path}/{name}", compression=None) as file,
        ):
            file.write(data)

    def delete(self, name: str) -> None:
        with self._translate_errors(name), contextlib.suppress(FileNotFoundError):
            _get_s3_filesystem().delete_file(f"{self._path}/{name}")

    def list(self, recursive: bool = True) -> list[str]:
        return sorted(name for name, info in self._list_file_infos(recursive).items() if info.is_file or not recursive)

    def list_sizes(self) -> dict[str, int]:
        return {name: info.size for name, info in self._list_file_infos(recursive=True).items() if info.is_file}

    def delete_directory(self, name: str) -> None:
        with self._translate_errors(name), contextlib.suppress(FileNotFoundError):
            _get_s3_filesystem().delete_dir(f"{self._path}/{name}")

    def _list_file_infos(self, recursive: bool) -> dict[str, Any]:
        from pyarrow.fs import FileSelector

        with self._translate_errors():
            infos = _get_s3_filesystem().get_file_info(
                FileSelector(self._path, allow_not_found=True, recursive=recursive)
            )
        return {info.path.removeprefix(f"{self._path}/"): info for info in infos}


@cache
def _get_s3_filesystem() -> Any:
    if "AWS_ACCESS_KEY_ID" in os.environ:  # with explicit credentials, skip the instance metadata lookup
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

    return S3FileSystem(
        region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        retry_strategy=AwsStandardS3RetryStrategy(max_attempts=6),
        request_timeout=60,
        allow_delayed_open=True,  # one request for a small file
    )


def open_storage(uri: str) -> Storage:
    if uri.startswith("s3://"):
        return _S3Storage(uri.rstrip("/"))
    if "://" in (path := uri.removeprefix("file://")):
        raise SkysweepError(f"SKYSWEEP_STORAGE: expected a directory or s3://bucket/prefix, got {uri!r}")
    return _LocalStorage(str(Path(path).expanduser().absolute()))


def sweep_storage() -> Storage:
    """Return the root storage, which has one directory for each sweep."""
    return open_storage(os.environ.get("SKYSWEEP_STORAGE") or str(get_data_directory() / "sweeps"))
