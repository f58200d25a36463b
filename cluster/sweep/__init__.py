"""Sweeps on Ray Tune that resume from their storage. A single training run is a sweep of one trial."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .run import run_sweep
    from .tune.standalone_trainable import trainable

__all__ = ["run_sweep", "trainable"]
_MODULES = {"run_sweep": ".run", "trainable": ".tune.standalone_trainable"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands which only inspect a sweep do not import Ray."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
