"""Garbage collection in processes that import torch, Ray or MLflow, which create a million permanent objects."""

import atexit
import ctypes
import functools
import gc
import threading

_IMPORT_PHASE_S = 10
_DEFAULT_THRESHOLDS = gc.get_threshold()


def defer_garbage_collection() -> None:
    """Collect rarely during imports and not at exit, where scanning those objects takes a third of a short command."""
    gc.set_threshold(100_000)
    timer = threading.Timer(_IMPORT_PHASE_S, gc.set_threshold, _DEFAULT_THRESHOLDS)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)


@functools.cache
def _freeze_once() -> None:
    """`gc.get_freeze_count` could tell whether this has run, but it traverses every frozen object."""
    gc.freeze()


def collect_garbage() -> None:
    """Objects that survive the first call are frozen, so that later calls are fast."""
    gc.collect()
    _freeze_once()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed memory, in a heap for each thread
        trim(0)
