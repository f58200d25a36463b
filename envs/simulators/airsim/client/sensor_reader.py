"""Reads the `Sensors` of some vehicles, both in training and on board. Does not import Numba."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....core.arrays import FloatArray
from ....simulator import Sensors
from ..protocol.poses import FLIP, Struct, compute_specific_force, to_array, to_euler_angles, to_rotation_matrix
from ..settings_generator import require_supported_sensors
from .api import AirSimClient
from .camera_reader import CameraCapture, CameraReader
from .ground_truth_boxes import GroundTruthBoxReader
from .lidar_reader import LidarReader


@dataclass
class VehicleSensorData:
    """One vehicle's readings. The last three fields are its state estimate, and None unless a sensor needs them."""

    values: dict[str, NDArray[Any]] = field(default_factory=dict)  # by name, as one UAV's row of `Reading[name]`
    position: FloatArray | None = None  # north, east and up from its spawn point
    motion: FloatArray | None = None  # as a row of `Reading.motion`
    time_ns: int | None = None  # on the simulation clock


class SensorReader:
    """Raises `SkysweepError` if a vehicle lacks a sensor. Boxes are empty until `boxes.set_targets` is called."""

    def __init__(
        self, client: AirSimClient, vehicles: Sequence[str], sensors: Sensors, camera_ahead_m: float = 0.5
    ) -> None:
        require_supported_sensors(sensors)
        self._client, self._needs_state = client, bool(sensors.motion or sensors.rays)
        self.sensors = {name: _select_sensors(sensors, index) for index, name in enumerate(vehicles)}
        self._lidars = LidarReader(client, self.sensors)
        self.cameras = CameraReader(client, self.sensors, camera_ahead_m)
        self.boxes = GroundTruthBoxReader(client, self.cameras.mounts.requests, sensors)

    @property
    def advice(self) -> list[str]:
        """Return the settings that slow down capture, or that cannot be restored."""
        return self.cameras.mounts.advice

    def states(self) -> dict[str, Struct]:
        """Return AirSim's current state of each vehicle."""
        states = self._client.call_each("getMultirotorState", [(name,) for name in self.sensors])
        return dict(zip(self.sensors, states, strict=True))

    def aim_cameras(self, states: Mapping[str, Struct] | None = None) -> None:
        """Level the stabilised cameras, from `states` or else from the IMUs. Call this before `cameras.request`."""
        if not self.cameras.mounts.needs_attitude:
            return
        if states:
            attitudes = [
                (state["kinematics_estimated"]["orientation"], state["timestamp"]) for state in states.values()
            ]
        else:
            imus = self._client.call_each("getImuData", [("", name) for name in self.sensors])
            attitudes = [(imu["orientation"], imu["time_stamp"]) for imu in imus]
        self.cameras.update_camera_poses(dict(zip(states or self.sensors, attitudes, strict=True)))

    def capture_images(self, states: Mapping[str, Struct] | None = None) -> dict[str, CameraCapture]:
        """Return the captures of the vehicles in `states`, or of all vehicles."""
        self.aim_cameras(states)
        return self.cameras.capture_images(list(states or self.sensors))

    def read(
        self,
        states: Mapping[str, Struct] | None = None,
        captures: Mapping[str, CameraCapture] | None = None,
        spawns: Mapping[str, FloatArray] | None = None,
    ) -> dict[str, VehicleSensorData]:
        """Return the data by vehicle, fetching missing `states` and `captures`. With `spawns`, rays skip teammates."""
        captures = self.capture_images(states) if captures is None else captures
        if states is None:
            states = self.states() if self._needs_state else {}
        data = {name: decode_state(state) for name, state in states.items()}
        for name, capture in captures.items():
            data.setdefault(name, VehicleSensorData()).values |= capture.frames
        for (name, sensor), values in (
            self.boxes.read(captures) | self._lidars.read_ranges(states, spawns or {})
        ).items():
            data[name].values[sensor] = values
        return data

    def close(self) -> None:
        self.cameras.mounts.restore_cameras()


def _select_sensors(sensors: Sensors, agent_index: int) -> Sensors:
    """Return the sensors that one UAV carries."""
    cameras = {name: item for name, item in sensors.cameras.items() if agent_index in (item.agents or [agent_index])}
    rays = {name: item for name, item in sensors.rays.items() if agent_index in (item.agents or [agent_index])}
    return replace(sensors, cameras=cameras, rays=rays)


def decode_state(state: Struct) -> VehicleSensorData:
    body = state["kinematics_estimated"]
    axes = to_rotation_matrix(body["orientation"])
    force = compute_specific_force(to_array(body["linear_acceleration"]), axes)
    motion = [
        FLIP * to_array(body["linear_velocity"]),
        to_euler_angles(axes),
        to_array(body["angular_velocity"]),
        force,
    ]
    return VehicleSensorData({}, FLIP * to_array(body["position"]), np.concatenate(motion), state["timestamp"])
