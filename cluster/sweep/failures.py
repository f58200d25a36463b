"""Classifying the error that ended a trial attempt."""

import errno
import os
from dataclasses import dataclass

from ...core.errors import SkysweepError
from ..storage import StorageError

OUT_OF_MEMORY_DELAY_S = 30  # a node that is low on memory would kill the trial again immediately


class InfrastructureError(Exception):
    """The trial restarts after `retry_delay_s`, without using a retry."""

    def __init__(self, message: str, retry_delay_s: float = 0) -> None:
        super().__init__(message)
        self.retry_delay_s = retry_delay_s


class OutOfMemoryError(Exception):
    """Ray killed the trial's process because its node was low on memory."""

    retry_delay_s = OUT_OF_MEMORY_DELAY_S


@dataclass(frozen=True)
class Failure:
    """Plain data, so that it can be sent between processes whatever the exception's class."""

    message: str  # one line
    details: str
    is_retryable: bool
    uses_retry: bool
    retry_delay_s: float
    is_diverged: bool
    is_storage_error: bool  # ends the sweep without failing the trial

    @classmethod
    def from_exception(cls, exception: Exception, details: str | None = None) -> Failure:
        cause, message = unwrap_exception(exception), summarize_exception(exception)
        is_disk_full = any(os.strerror(code) in str(cause) for code in (errno.ENOSPC, errno.EDQUOT))
        if is_disk_full and not isinstance(cause, StorageError):
            message = f"a trial's disk is full ({message}); free some space and run again"
        return cls(
            message=message,
            details=details or str(exception),
            is_retryable=not isinstance(cause, FloatingPointError | SkysweepError),
            uses_retry=not isinstance(cause, InfrastructureError),
            retry_delay_s=cause.retry_delay_s if isinstance(cause, InfrastructureError | OutOfMemoryError) else 0,
            is_diverged=isinstance(cause, FloatingPointError),
            is_storage_error=is_disk_full or isinstance(cause, StorageError),
        )


def unwrap_exception(exception: Exception) -> Exception:
    """Return the original exception, which Ray wraps once for each actor."""
    while isinstance(cause := getattr(exception, "cause", None), Exception):
        exception = cause
    return exception


def summarize_exception(exception: Exception) -> str:
    cause = unwrap_exception(exception)
    line = " ".join(str(cause).strip().partition("\n")[0].split())
    return line if isinstance(cause, SkysweepError | InfrastructureError) else f"{type(cause).__name__}: {line}"
