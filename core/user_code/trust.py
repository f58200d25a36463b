"""Decides whether stored code may run: the user's own training stored it, or the user consents."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import SkysweepError
from ..paths import get_data_directory

TRUST_VARIABLE = "SKYSWEEP_TRUST_CODE"
# Where this user's runs keep their code. They cover runs of releases that recorded no digests.
_RUN_CODE_PATTERNS = ("sweeps/*/code", "artifacts/*/artifacts/model/code")
_RUN_MODEL_PATTERNS = ("sweeps/*/trials/*/output-*/model", "artifacts/*/artifacts/model")
_COMMAND = ""  # the file name under which commands are recorded


@contextlib.contextmanager
def consent_to_code(trust_code: bool = True) -> Iterator[None]:
    """If `trust_code` is set, trust all stored code within the block, in child processes too."""
    if not trust_code or _has_consent():
        yield
        return
    os.environ[TRUST_VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[TRUST_VARIABLE]


def record_user_files(files: Mapping[str, Path]) -> None:
    """Record `files`, from `collect_user_files`, as written by this user, so that copies of them are trusted."""
    for name, path in files.items():
        _write_marker(name, path.read_bytes())


def record_user_command(command: str) -> None:
    """Record a simulator's `command` as given by this user, so that models which store it are trusted."""
    _write_marker(_COMMAND, command.encode())


def check_stored_command(command: str, manifest: Path) -> None:
    """Raise `SkysweepError` if starting `command`, which a model's `manifest` stores, needs the user's consent."""
    if _has_consent() or _get_marker_path(_COMMAND, command.encode()).exists():
        return
    if not _has_copy(manifest.name, manifest.read_bytes(), _RUN_MODEL_PATTERNS):
        raise make_consent_error(manifest, [f"the command {command}"])


def list_untrusted(files: Mapping[str, bytes]) -> list[str]:
    """Return the names of the `files` that need consent to run."""
    return [] if _has_consent() else [name for name, content in files.items() if not _is_user_file(name, content)]


def make_consent_error(source: str | Path, names: list[str]) -> SkysweepError:
    return SkysweepError(
        f"{source}: needs stored code that none of your runs wrote ({', '.join(names):.200}); read it, and to run it "
        f"pass --trust-code, or trust_code=True in Python, or set {TRUST_VARIABLE}=1"
    )


def _has_consent() -> bool:
    return os.environ.get(TRUST_VARIABLE, "").strip().lower() in ("1", "true", "yes")


def _is_user_file(name: str, content: bytes) -> bool:
    return _get_marker_path(name, content).exists() or _has_copy(name, content, _RUN_CODE_PATTERNS)


def _has_copy(name: str, content: bytes, patterns: tuple[str, ...]) -> bool:
    paths = (directory / name for pattern in patterns for directory in get_data_directory().glob(pattern))
    return any(path.is_file() and path.read_bytes() == content for path in paths)


def _write_marker(name: str, content: bytes) -> None:
    marker = _get_marker_path(name, content)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def _get_marker_path(name: str, content: bytes) -> Path:
    return get_data_directory() / "trusted-code" / hashlib.sha256(os.fsencode(name) + b"\0" + content).hexdigest()
