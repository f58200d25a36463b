"""The `ardupilot` Simulator."""

from ....core.errors import SkysweepError
from ...layouts.layout import Layout
from ...mavlink.setpoints import CONTROL_MODES
from ...scene.scenario import Scenario
from ...simulator import Sensors
from ..pooled.failover import FailoverSimulator
from ..pooled.provider import LocalProvider
from .airframe import match_airframes
from .config import ArduPilotConfig
from .instance import ArduPilotInstance
from .process import find_executable


class ArduPilotSimulator(FailoverSimulator):
    control_modes, supports_mesh = CONTROL_MODES, True
    can_start_in_motion = True  # at zero speed and tilt, which `reset` checks

    def reset(self, world: int, layout: Layout) -> None:
        if any(values is not None and values.any() for values in (layout.velocities, layout.tilts)):
            raise SkysweepError("simulator: ardupilot starts each UAV in a hover, but this mission starts it in motion")
        super().reset(world, layout)


def open_local_simulator(
    config: ArduPilotConfig, scenario: Scenario, n_worlds: int, sensors: Sensors
) -> ArduPilotSimulator:
    """Return a simulator that needs no Ray. Its instances are threads of this process."""
    find_executable(config)
    match_airframes(scenario)
    provider = LocalProvider([ArduPilotInstance(config) for _ in range(n_worlds)])
    return ArduPilotSimulator(provider, config, scenario, n_worlds, sensors)
