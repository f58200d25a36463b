"""The AirSim `Simulator`."""

from functools import partial
from typing import Any

from ...config.control_mode import ControlMode
from ...layouts.layout import Layout
from ...scene.scenario import Scenario
from ...simulator import Sensors, Simulator, SimulatorFactory
from ..pooled.failover import FailoverSimulator
from ..pooled.provider import InstanceProvider
from ..pooled.step_snapshot import Snapshot
from .config import AirSimConfig
from .instances.local_instances import find_running_addresses, open_local_instances
from .settings_generator import require_supported


class AirSimSimulator(FailoverSimulator):
    """Also marks the steps in which AirSim's firmware dropped a command."""

    control_modes, can_start_in_motion = frozenset(ControlMode), True
    _EVENTS = (*FailoverSimulator._EVENTS, "empty_frames", "stale_frames", "lapsed_moves")

    def __init__(
        self, provider: InstanceProvider, config: AirSimConfig, scenario: Scenario, n_worlds: int, sensors: Sensors
    ) -> None:
        from .instances.command_dropout import CommandDropoutDetector  # imports Numba, which actors do not need

        super().__init__(provider, config, scenario, n_worlds, sensors)
        self._detectors = [CommandDropoutDetector(scenario) for _ in range(n_worlds)]

    def reset(self, world: int, layout: Layout) -> None:
        self._detectors[world].reset(layout)
        super().reset(world, layout)

    def _enqueue_request(self, world: int, method: str, argument: Any) -> None:
        if method == "step":
            self._detectors[world].set_command(argument)
        super()._enqueue_request(world, method, argument)

    def _store_snapshot(self, world: int, snapshot: Snapshot) -> None:
        self._events["lapsed_moves"] += self._detectors[world].mark_dropouts(snapshot)
        super()._store_snapshot(world, snapshot)


def attach(config: AirSimConfig) -> SimulatorFactory:
    """Return a factory of simulators that need no Ray. They connect to the config's addresses or launch its command."""
    return partial(_open_simulator, config, () if config.launch_command() else find_running_addresses(config))


def _open_simulator(
    config: AirSimConfig, addresses: tuple[str, ...], scenario: Scenario, n_worlds: int, sensors: Sensors
) -> Simulator:
    require_supported(scenario, sensors)
    provider = open_local_instances(config, addresses, scenario, n_worlds, sensors)
    return AirSimSimulator(provider, config, scenario, n_worlds, sensors)
