"""Each pooled simulator's `PoolPlan`, and the choice of one for a sweep's trials."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from ....agents.trial import TrialSettings
from ....core.errors import SkysweepError
from ....envs.scene.scenario import Scenario
from ....envs.simulator import Sensors, Simulator
from ....envs.simulators.airsim.config import AirSimConfig
from ....envs.simulators.airsim.instances.process import build_command_line
from ....envs.simulators.airsim.settings_generator import require_supported, require_supported_scenario
from ....envs.simulators.ardupilot.airframe import match_airframes
from ....envs.simulators.ardupilot.config import ArduPilotConfig
from ....envs.simulators.ardupilot.process import find_executable
from ....envs.simulators.factory import POOLED_SIMULATORS
from ....envs.simulators.pooled.instance import Instance
from ....envs.simulators.pooled.provider import InstanceProvider
from ..environment import read_cluster_variable
from .base_plan import PoolPlan

RESOURCE_VARIABLE = "SKYSWEEP_AIRSIM_RESOURCE"


class AirSimPoolPlan(PoolPlan[AirSimConfig]):
    name, size_key = "airsim", "instances"
    min_instances_per_actor = 2  # an actor uses nearly as much memory as `sim serve`

    @classmethod
    def create(cls, config: AirSimConfig, concurrent: int, default_resource: str) -> Self:
        default = {default_resource: 1.0} if default_resource and not config.addresses else {}
        resources = default if config.resources is None else _remove_zeros(config.resources)
        size = config.worlds * concurrent
        if config.addresses or not (config.launch_command() or resources):
            size = min(size, max(len(config.addresses), config.worlds))
        return cls(config, size, resources)

    @property
    def launches(self) -> bool:
        """With resources, a worker's environment may supply the command."""
        return not self.config.addresses and bool(self.config.launch_command() or self.resources)

    def compute_max_trials(self) -> int | None:
        if self.launches:
            return super().compute_max_trials()
        return max(len(self.config.addresses) // self.config.worlds, 1)

    def list_addresses(self) -> list[str | None]:
        from ....envs.simulators.airsim.instances.local_instances import find_running_addresses

        return super().list_addresses() if self.launches else list(find_running_addresses(self.config)[: self.size])

    def resolve_command(self) -> Self:
        if self.resources or not (command := self.config.launch_command()):
            return self
        build_command_line(command)
        return replace(self, config=self.config.changed({"command": command}))  # type: ignore[arg-type]

    def make_instance(self, address: str | None) -> Instance:
        from ....envs.simulators.airsim.instances.instance import AirSimInstance

        return AirSimInstance(self.config, address)

    def open_simulator(
        self, lease: Callable[[], InstanceProvider], scenario: Scenario, n_worlds: int, sensors: Sensors
    ) -> Simulator:
        from ....envs.simulators.airsim.simulator import AirSimSimulator

        require_supported(scenario, sensors)
        return AirSimSimulator(lease(), self.config, scenario, n_worlds, sensors)


class ArduPilotPoolPlan(PoolPlan[ArduPilotConfig]):
    name, size_key = "ardupilot", "worlds"

    def resolve_command(self) -> Self:
        if not self.resources or not self.config.command:
            find_executable(self.config)
        return self

    def make_instance(self, address: str | None) -> Instance:
        from ....envs.simulators.ardupilot.instance import ArduPilotInstance

        return ArduPilotInstance(self.config)

    def open_simulator(
        self, lease: Callable[[], InstanceProvider], scenario: Scenario, n_worlds: int, sensors: Sensors
    ) -> Simulator:
        from ....envs.simulators.ardupilot.simulator import ArduPilotSimulator

        match_airframes(scenario)
        return ArduPilotSimulator(lease(), self.config, scenario, n_worlds, sensors)


def plan_pool(configs: Sequence[TrialSettings], concurrent: int, resource: str | None = None) -> PoolPlan | None:
    """Return None if no config has a pooled simulator. `resource` is the default custom resource of an AirSim."""
    trials: list[Any] = [config for config in configs if getattr(config, "simulator", None) in POOLED_SIMULATORS]
    if not trials:
        return None
    if len(names := sorted({trial.simulator for trial in trials})) > 1:
        raise SkysweepError(
            f"simulator: expected one of {names}, since trials share one pool, got both; run two sweeps"
        )
    if names == [ArduPilotPoolPlan.name]:
        config = _select_shared_section(trials, ArduPilotPoolPlan)
        return ArduPilotPoolPlan(config, config.worlds * concurrent, _remove_zeros(config.resources or {}))
    for trial in trials:
        if isinstance(scenario := getattr(trial, "scenario", None), Scenario):
            require_supported_scenario(scenario)
    resource = read_cluster_variable(RESOURCE_VARIABLE) if resource is None else resource
    return AirSimPoolPlan.create(_select_shared_section(trials, AirSimPoolPlan), concurrent, resource)


def _select_shared_section(trials: list[Any], plan_class: type[PoolPlan]) -> Any:
    """Return the section with the most instances. Raise if the trials' sections differ in another field."""
    sections = [getattr(trial, plan_class.name) for trial in trials]
    largest = max(sections, key=lambda section: section.worlds)
    for key, value in itertools.chain(*sections):
        if key != plan_class.size_key and value != getattr(largest, key):
            raise SkysweepError(
                f"{plan_class.name}.{key}: differs between trials, which share one pool; give it one value"
            )
    return largest


def _remove_zeros(resources: dict[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in resources.items() if amount}
