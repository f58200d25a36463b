"""Environment variables, which configure Ray and describe a cluster."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def set_environment(values: dict[str, str]) -> Iterator[None]:
    """Set the environment variables `values` within the block."""
    previous = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def read_cluster_variable(name: str) -> str:
    """Return the variable `name`, or else the content of the file in `{name}_FILE`, which can change at run time."""
    if name not in os.environ and (path := os.environ.get(f"{name}_FILE")):
        return Path(path).read_text("utf-8-sig").strip()
    return os.environ.get(name, "")
