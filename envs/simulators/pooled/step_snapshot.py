"""The command that an instance gets for a step, and the state and sensor data that it returns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import BoolArray, FloatArray, IntArray
from ...config.control_mode import ControlMode
from ...scene.scenario import Scenario
from ...simulator import MOTION_COLUMNS, Imager, Reading, Sensors, count_path_points


@dataclass(frozen=True)
class StepCommand:
    """One environment's arguments of `Simulator.control` and `Simulator.move`."""

    modes: IntArray
    setpoints: FloatArray
    active: BoolArray
    poses: FloatArray | None = None


def make_velocity_setpoints(velocity: FloatArray, yaw_rates: FloatArray | float) -> tuple[IntArray, FloatArray]:
    """Return the modes and setpoints of `Simulator.control`. `yaw_rates` is in rad/s, and NaN holds the heading."""
    shape = np.shape(velocity)[:2]
    return np.full(shape[1], ControlMode.VELOCITY), np.dstack([velocity, np.broadcast_to(yaw_rates, shape)])


@dataclass
class Snapshot:
    """One environment's rows of a `Reading`, or those of several with a leading axis."""

    path: FloatArray
    contact: BoolArray
    contact_fraction: FloatArray
    motion: FloatArray
    lapsed: BoolArray
    sensed: dict[str, NDArray[Any]]  # by the names in `Sensors`

    @classmethod
    def create_default(cls, scenario: Scenario, sensors: Sensors, *worlds: int) -> Self:
        batch_shape = (*worlds, len(scenario.uav_names))
        sensed = {name: _allocate_frames(imager, batch_shape) for name, imager in sensors.cameras.items()}
        sensed |= {name: np.zeros((*batch_shape, len(rays.bearings_deg))) for name, rays in sensors.rays.items()}
        path = np.zeros((*batch_shape, count_path_points(scenario), 3))
        motion = np.zeros((*batch_shape, MOTION_COLUMNS))
        return cls(path, np.zeros(batch_shape, bool), np.ones(batch_shape), motion, np.zeros(batch_shape, bool), sensed)

    @classmethod
    def from_reading(cls, reading: Reading, sensors: Sensors) -> Self:
        """Return a copy of the first environment's rows."""
        assert reading.contact_fraction is not None and reading.motion is not None
        sensed = {name: reading[name][0].copy() for name in (*sensors.cameras, *sensors.rays)}
        contact, fraction = reading.contact[0].copy(), reading.contact_fraction[0].copy()
        return cls(reading.path[0].copy(), contact, fraction, reading.motion[0].copy(), np.zeros_like(contact), sensed)

    def set_row(self, world: int, snapshot: Snapshot) -> None:
        self.path[world], self.contact[world] = snapshot.path, snapshot.contact
        self.motion[world], self.lapsed[world] = snapshot.motion, snapshot.lapsed
        self.contact_fraction[world] = snapshot.contact_fraction
        for name, rows in self.sensed.items():
            rows[world] = snapshot.sensed[name]

    def to_reading(self, status: IntArray, metrics: dict[str, float]) -> Reading:
        """Return a `Reading` that shares this snapshot's arrays."""
        reading = Reading(status, self.path, self.contact, metrics=metrics, motion=self.motion, lapsed=self.lapsed)
        reading.contact_fraction = self.contact_fraction
        for name, rows in self.sensed.items():
            reading[name] = rows
        return reading


def _allocate_frames(imager: Imager, batch_shape: tuple[int, ...]) -> NDArray[Any]:
    if imager.kind == "boxes":
        return np.zeros((*batch_shape, 4 * imager.targets))
    shape = (*batch_shape, imager.height, imager.width, *[3] * (imager.kind == "colour"))
    return np.zeros(shape, np.float32 if imager.kind == "depth" else np.uint8)
