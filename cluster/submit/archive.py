"""The archive that is sent with a job: the resolved config and the user's files."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...core.errors import SkysweepError

CONFIG_FILE = "sweep.json"
FILES_FILE = "files.zip"
MAX_BYTES = 95 << 20  # Ray's job server accepts uploads of up to 100 MiB


@dataclass(frozen=True)
class Archive:
    config: str  # JSON, in ASCII
    files: bytes  # a zip archive
    trust_code: str = ""  # the job's value of SKYSWEEP_TRUST_CODE

    @classmethod
    def pack(cls, config: str, files: Mapping[str, Path], trust_code: str = "") -> Self:
        """`files` maps each path in the job's working directory to its source file."""
        _check_size(files)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in sorted(files):
                _write_member(archive, name, files[name].read_bytes())
        return cls(config, buffer.getvalue(), trust_code)

    def list_files(self) -> list[str]:
        with zipfile.ZipFile(io.BytesIO(self.files)) as archive:
            return archive.namelist()

    def to_zip(self) -> bytes:
        """Return the job's working directory as a zip archive."""
        buffer = io.BytesIO(self.files)
        with zipfile.ZipFile(buffer, "a") as archive:
            _write_member(archive, CONFIG_FILE, self.config.encode())
        return buffer.getvalue()

    def to_chunks(self, chunk_size: int) -> dict[str, bytes]:
        """Split the archive into named chunks of at most `chunk_size` bytes, which `from_chunks` reassembles."""
        return {
            f"{name}.{start // chunk_size:03}": data[start : start + chunk_size]
            for name, data in ((CONFIG_FILE, self.config.encode()), (FILES_FILE, self.files))
            for start in range(0, len(data), chunk_size)
        }

    @classmethod
    def from_chunks(cls, directory: Path) -> Self:
        config, files = (
            b"".join(path.read_bytes() for path in sorted(directory.glob(f"{name}.*")))
            for name in (CONFIG_FILE, FILES_FILE)
        )
        return cls(config.decode(), files)


def _check_size(files: Mapping[str, Path]) -> None:
    sizes = {path: path.stat().st_size for path in files.values()}
    if sum(sizes.values()) > MAX_BYTES:
        raise SkysweepError(
            f"the job's files total {sum(sizes.values()) >> 20} MiB, over the limit of {MAX_BYTES >> 20} MiB; "
            f"the largest is {max(sizes, key=sizes.__getitem__)}; refer to it as a run, or add it to the image"
        )


def _write_member(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    # Without timestamps equal files produce an identical archive, which Ray caches.
    archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
