"""From a simulator's name in a config to the simulator. Importing this loads no heavy library."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from ...core.errors import SkysweepError
from ...core.settings import import_named, make_name_validator, validate
from ..simulator import SimulatorFactory
from .airsim.config import AirSimConfig
from .ardupilot.config import ArduPilotConfig
from .mujoco.config import MujocoConfig

POOLED_SIMULATORS = "airsim", "ardupilot"
SimulatorName = Annotated[str, make_name_validator("embedded", "airsim", "mujoco", "ardupilot")]


def get_simulator_factory(
    name: str,
    *,
    airsim: AirSimConfig | None = None,
    mujoco: MujocoConfig | None = None,
    ardupilot: ArduPilotConfig | None = None,
    options: Mapping[str, Any] | None = None,
    pool_factory: SimulatorFactory | None = None,
    threads: int = 1,
) -> SimulatorFactory:
    """`pool_factory` leases a pool's instances. `options` go to the `Options` of a user's own simulator."""
    if name == "embedded":
        from .embedded.simulator import EmbeddedSimulator

        return partial(EmbeddedSimulator, threads=threads)
    if name == "airsim":
        from .airsim.simulator import attach

        return pool_factory or attach(airsim or AirSimConfig())
    if name == "mujoco":
        from .mujoco.simulator import MujocoSimulator

        return partial(MujocoSimulator, config=mujoco)
    if name == "ardupilot":
        from .ardupilot.simulator import open_local_simulator

        return pool_factory or partial(open_local_simulator, ardupilot or ArduPilotConfig())
    if ":" not in name:
        raise SkysweepError(f"simulator: '{name}' is unknown; use embedded, airsim, mujoco, ardupilot or module:name")
    own = import_named(name)
    if hasattr(own, "Options"):
        return partial(own, options=validate(own.Options, options or {}, "simulator_options"))
    if options:
        raise SkysweepError(f"simulator_options: {name} takes none; give it an `Options` class of settings")
    return own
