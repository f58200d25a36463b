"""Uses of RLlib's private API. They are valid for Ray 2.61, which pyproject.toml pins.

Run tests/agents/rllib when that pin changes.
"""

import logging
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

# RLlib warns on every start of its own deprecated calls, and of an API stack that is not a choice here.
for _name in ("ray.rllib", "ray._common.deprecation"):
    logging.getLogger(_name).setLevel(logging.ERROR)


def build_algorithm(workdir: Path, settings: AlgorithmConfig) -> Any:
    """Build the algorithm with `workdir` as its log directory, for which RLlib has no setting."""

    def use_workdir(algorithm: Any) -> None:
        algorithm._logdir = str(workdir)

    algorithm_class: Any = settings.algo_class
    return type(algorithm_class.__name__, (algorithm_class,), {"_setup_logdir": use_workdir})(settings)
