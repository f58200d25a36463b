"""Multi-UAV reinforcement learning: `from skysweep import train, sweep, evaluate, load`.

This file is installed as `skysweep/__init__.py`. Exports are imported lazily, because the onboard environment lacks
most of their dependencies.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agents.policies.team import Team
    from .cluster.api.evaluation import evaluate
    from .cluster.api.evaluation_result import Scores
    from .cluster.api.model_loading import load
    from .cluster.api.results import Results
    from .cluster.api.training import sweep, train
    from .core.errors import SkysweepError

__all__ = ["Results", "Scores", "SkysweepError", "Team", "evaluate", "load", "sweep", "train"]
_MODULES = {
    "Results": ".cluster.api.results",
    "Scores": ".cluster.api.evaluation_result",
    "SkysweepError": ".core.errors",
    "Team": ".agents.policies.team",
    "evaluate": ".cluster.api.evaluation",
    "load": ".cluster.api.model_loading",
    "sweep": ".cluster.api.training",
    "train": ".cluster.api.training",
}


class _MovedImportFinder:
    """The last finder on `sys.meta_path`. Explains a failed import of a module or name from an earlier release."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith(f"{__name__}."):
            from .core.user_code.migration import describe_move

            if message := describe_move(name) or describe_move(*name.rsplit(".", 1)):
                raise ImportError(message, name=name)


sys.meta_path.append(_MovedImportFinder)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
