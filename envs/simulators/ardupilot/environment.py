"""One embedded environment and its sensors, with each UAV flown by its own ArduCopter SITL."""

from dataclasses import replace

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IntArray
from ...config.control_mode import ControlMode
from ...dynamics import columns as col
from ...layouts.layout import Layout
from ...scene.scenario import Scenario
from ...simulator import Sensors
from ..embedded.simulator import EmbeddedSimulator
from ..pooled.step_snapshot import make_velocity_setpoints
from .airframe import match_airframes
from .config import ArduPilotConfig
from .sitl_vehicle import SitlVehicle


class SitlEnvironment(EmbeddedSimulator):
    """Each UAV's SITL starts at the first `reset`. After a `SitlError`, the environment can only be closed."""

    def __init__(self, scenario: Scenario, sensors: Sensors, config: ArduPilotConfig) -> None:
        super().__init__(scenario, 1, sensors)
        self._config, self._airframes = config, match_airframes(scenario)
        self.vehicles: dict[int, SitlVehicle] = {}  # by UAV

    def reset(self, world: int, layout: Layout) -> None:
        super().reset(world, layout)
        for uav, airframe in enumerate(self._airframes):
            own_layout = _select_uav(layout, uav)
            if uav in self.vehicles and not self.vehicles[uav].is_usable:
                self.vehicles.pop(uav).close()
            if uav not in self.vehicles:
                self.vehicles[uav] = SitlVehicle(self._config, airframe, self._scenario.wind, own_layout)
            self.vehicles[uav].reset(own_layout)
            self._copy_state(uav)

    def command(self, velocity: FloatArray, flying: BoolArray) -> None:
        yaw_rates = np.nan if self._yaw_rate_dps is None else np.radians(self._yaw_rate_dps)
        self.control(*make_velocity_setpoints(velocity, yaw_rates), flying)

    def control(self, modes: IntArray, setpoints: FloatArray, flying: BoolArray) -> None:
        for uav in np.flatnonzero(flying[0]).tolist():
            self._step_uav(uav, ControlMode(modes[uav]), setpoints[0, uav, :4].tolist())
        self._finish_step(flying)

    def close(self) -> None:
        while self.vehicles:
            self.vehicles.popitem()[1].close()

    def _step_uav(self, uav: int, mode: ControlMode, setpoint: list[float]) -> None:
        vehicle, path = self.vehicles[uav], self.fleet.path[0, uav]
        frames = np.linspace(0, self._scenario.step_s * self._config.physics_hz, len(path)).round().astype(int)
        path[0] = vehicle.state[: col.VELOCITY]
        for point, frame_count in zip(path[1:], np.diff(frames).tolist(), strict=True):
            self._send_setpoint(vehicle, mode, setpoint)
            vehicle.advance(frame_count)
            point[:] = vehicle.state[: col.VELOCITY]
        self._copy_state(uav)

    def _send_setpoint(self, vehicle: SitlVehicle, mode: ControlMode, setpoint: list[float]) -> None:
        vehicle.send_setpoint(mode, setpoint)

    def _copy_state(self, uav: int) -> None:
        sensed = self.vehicles[uav].state[: col.SENSED_COLUMNS]
        self.fleet.state[0, uav, : col.SENSED_COLUMNS] = self.fleet.sensed[0, uav] = sensed


def _select_uav(layout: Layout, uav: int) -> Layout:
    """Return the layout with only that UAV's start, heading and vehicle parameters."""
    rows = {name: getattr(layout, name) for name in ("starts", "headings", "vehicle_variation")}
    selected = {name: None if values is None else values[uav : uav + 1] for name, values in rows.items()}
    return replace(layout, velocities=None, tilts=None, **selected)  # type: ignore[arg-type]
