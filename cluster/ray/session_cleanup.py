"""The session directories of private Rays. A marker file distinguishes them from those of the user's other Rays."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

_MARKER_FILE = "skysweep.lock"


@contextlib.contextmanager
def lock_session(session_name: str) -> Iterator[None]:
    """Mark a session's directory, and exclude it from `list_ended_sessions` until the block or the process exits."""
    with (_get_sessions_directory() / session_name / _MARKER_FILE).open("w") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        yield


def list_ended_sessions() -> list[Path]:
    """Return the current user's marked session directories that are not in use."""
    ended = []
    for path in sorted(_get_sessions_directory().glob(f"session_2*/{_MARKER_FILE}")):
        with contextlib.suppress(OSError), path.open() as marker:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ended += [path.parent] if path.stat().st_uid == os.getuid() else []
    return ended


def _get_sessions_directory() -> Path:
    return Path(os.environ.get("RAY_TMPDIR", "/tmp"), "ray")
