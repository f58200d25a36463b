"""Versioned JSON files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import SkysweepError


@dataclass(frozen=True)
class Format:
    version: int
    key: str = "format"

    def encode(self, content: Mapping[str, Any], indent: int | None = None) -> bytes:
        return json.dumps({self.key: self.version, **content}, indent=indent).encode() + b"\n"

    def decode(self, data: bytes, source: str | Path) -> dict[str, Any]:
        """Return the content without its version key. Raise `SkysweepError` if it is corrupt or too new."""
        try:
            content = json.loads(data)
            is_newer = (version := content.pop(self.key)) > self.version
        except AttributeError, KeyError, TypeError, ValueError:
            raise make_damaged_error(source) from None
        if is_newer:
            raise SkysweepError(f"{source}: has format {version}, newer than {self.version}; upgrade skysweep")
        return content

    def write(self, path: Path, content: Mapping[str, Any], indent: int | None = None) -> None:
        path.write_bytes(self.encode(content, indent))

    def read(self, path: Path) -> dict[str, Any]:
        return self.decode(path.read_bytes(), path)


def make_damaged_error(source: str | Path) -> SkysweepError:
    return SkysweepError(f"{source}: is damaged; restore it from a copy, or make it again")
