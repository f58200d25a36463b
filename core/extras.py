"""Imports of the libraries that only an optional extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import SkysweepError


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Within the block, a missing module raises a `SkysweepError` that names the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SkysweepError(f"this needs {error.name}, which is an extra: pip install 'skysweep[{name}]'") from None
