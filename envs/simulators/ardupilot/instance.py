"""A pooled instance that flies one environment under ArduCopter."""

import time
from dataclasses import replace
from typing import Any

from ...scene.scenario import Scenario
from ...simulator import Sensors
from ..pooled.instance import Instance, InstanceResponse
from ..pooled.step_snapshot import Snapshot
from .config import ArduPilotConfig
from .environment import SitlEnvironment
from .process import SitlError


class ArduPilotInstance(Instance):
    """The physics exchanges 800 frames a simulated second with each SITL, so it runs beside them."""

    def __init__(self, config: ArduPilotConfig) -> None:
        super().__init__()
        self._config = config
        self._requirements: tuple[Scenario, Sensors] | None = None
        self._environment: SitlEnvironment | None = None

    def start(self, scenario: Scenario, sensors: Sensors) -> None:
        """Do nothing: a SITL starts at the first reset, whose layout has its vehicle's parameters."""

    def execute_request(self, method: str, argument: Any) -> InstanceResponse:
        started_at = time.monotonic()
        try:
            snapshot = self._run_request(method, argument)
        except SitlError:
            self._close_environment()
            raise
        return InstanceResponse(snapshot, seconds=time.monotonic() - started_at)

    def release(self) -> None:
        """Do nothing: the UAVs stay airborne for the next simulator."""

    def close(self) -> None:
        self.thread.shutdown(cancel_futures=True)
        self._close_environment()

    def _run_request(self, method: str, argument: Any) -> Snapshot:
        if method == "reset" and (not self._environment or self._requirements != argument[:2]):
            self._close_environment()
            scenario, sensors = self._requirements = argument[:2]
            self._environment = SitlEnvironment(scenario, replace(sensors, motion=True), self._config)
        if not (environment := self._environment) or not self._requirements:
            raise SitlError("SITL was restarted during the episode")
        if method == "reset":
            environment.reset(0, argument[2])
        elif method == "add_solids":
            environment.place(0, argument)
        else:
            if argument.poses is not None:
                environment.move(argument.poses[None])
            environment.control(argument.modes, argument.setpoints[None], argument.active[None])
        return Snapshot.from_reading(environment.read(), self._requirements[1])

    def _close_environment(self) -> None:
        if self._environment:
            self._environment.close()
        self._environment = None
