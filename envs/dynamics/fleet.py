"""The dynamics of a batch of worlds: what a simulator needs to fly its UAVs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import NUMPY, Array, Backend, FloatArray
from ..config.control_mode import ControlMode
from ..config.scene_config import WindConfig
from ..config.vehicle_config import GRAVITY, MAX_DELAY_S, VehicleConfig, load_vehicle
from ..layouts.layout import Layout
from ..readings import count_points_in_step
from . import columns as col
from . import simple_flight
from .parameters import apply_episode_draws, pack_parameters
from .stepping import step_rigid_bodies


class Fleet:
    """`n_uavs` multirotors in each of `n_worlds`. They pass through everything; the simulator detects contacts.

    `vehicles` has one config for each UAV, by default the `airsim` preset. `wind` sets gusts and turbulence, and each
    layout its mean wind. Arrays are (worlds, uavs, ...) and are updated in place, so a `Reading` can keep views.
    """

    def __init__(
        self,
        n_worlds: int,
        n_uavs: int,
        step_s: float,
        vehicles: Sequence[VehicleConfig] | None = None,
        wind: WindConfig | None = None,
        backend: Backend = NUMPY,
    ) -> None:
        vehicles = vehicles or [load_vehicle("airsim")] * n_uavs
        if len(vehicles) != n_uavs:
            raise ValueError(f"expected {n_uavs} vehicles, one for each UAV, got {len(vehicles)}")
        self.step_s, self.backend, self.shape = float(step_s), backend, (n_worlds, n_uavs)
        self.rotor_capacity = max(len(vehicle.rotors) for vehicle in vehicles)
        self._has_rigid_body = {vehicle.has_rigid_body for vehicle in vehicles}
        rows = {vehicle: pack_parameters(vehicle, wind or WindConfig(), self.rotor_capacity) for vehicle in {*vehicles}}
        self._nominal = np.array([rows[vehicle] for vehicle in vehicles])

        self.state = self._allocate_array(col.MOTORS + self.rotor_capacity)
        self.position = self.state[..., : col.VELOCITY]
        self.motion = self.state[..., col.VELOCITY : col.SENSED_COLUMNS]  # as `Reading.motion`
        self.sensed = self._allocate_array(col.SENSED_COLUMNS)  # the first columns of `state`, `sensor_delay_s` ago
        self.path = self._allocate_array(count_points_in_step(step_s), 3)  # of the last step, as `Reading.path`
        self.parameters = backend.from_numpy(np.tile(self._nominal, (n_worlds, 1, 1)))
        line_length = math.ceil(2 * MAX_DELAY_S / step_s) + 2
        self._command_lines = self._allocate_array(line_length, self.rotor_capacity + 1)
        self._sensor_lines = self._allocate_array(line_length, col.SENSED_COLUMNS)
        self._velocity_modes, self._velocity_setpoints = backend.make_zeros(n_uavs, np.int64), self._allocate_array(4)

    def get_episode_arrays(self) -> list[Array]:
        """Return the arrays that `reset` writes. Copying a world's rows from another fleet's equals resetting it."""
        return [self.state, self.sensed, self.path, self.parameters]

    def reset(self, world: int, layout: Layout) -> None:
        """Put each UAV of `world` at its start, with its rotors at hover thrust."""
        state = self._make_initial_state(layout)
        parameters = apply_episode_draws(self._nominal, layout)
        rows = state, state[:, : col.SENSED_COLUMNS], state[:, None, : col.VELOCITY], parameters
        for array, values in zip(self.get_episode_arrays(), rows, strict=True):
            array[world] = self.backend.from_numpy(values)

    def fly(self, velocity: Array, flying: Array, yaw_rate_dps: Array | None = None) -> None:
        """Step the UAVs in `flying` under a world-frame `velocity`. Without `yaw_rate_dps` they hold their heading."""
        self._check_shape("velocity", velocity, (*self.shape, 3))
        self._velocity_setpoints[..., :3] = velocity
        if yaw_rate_dps is None:
            self._velocity_setpoints[..., 3] = math.nan
        else:
            self._check_shape("yaw_rate_dps", yaw_rate_dps, self.shape)
            self._velocity_setpoints[..., 3] = self.backend.xp.asarray(yaw_rate_dps) * (math.pi / 180)
        self.control(self._velocity_modes, self._velocity_setpoints, flying)

    def control(self, modes: Array, setpoints: Array, flying: Array) -> None:
        """Step the UAVs in `flying`. `modes` (uavs,) holds a ControlMode for each, which defines its setpoint.

        `setpoints` is (worlds, uavs, k), with k from 4 to `rotor_capacity`. Columns that a mode lacks are ignored.
        """
        self._check_shape("modes", modes, self.shape[1:])
        self._check_shape("flying", flying, self.shape)
        self._check_shape("setpoints", setpoints, (*self.shape, self._get_setpoint_size(modes, setpoints)))
        modes, flying = self._make_contiguous(modes, np.int64), self._make_contiguous(flying, bool)
        setpoints = self._make_contiguous(setpoints, float)
        arguments = self.state, self.parameters, modes, setpoints, flying, self.step_s, self.path, self.sensed
        if True in self._has_rigid_body:
            step_rigid_bodies(self.shape, *arguments, self._command_lines, self._sensor_lines)
        if False in self._has_rigid_body:
            simple_flight.step_fitted_vehicles(self.shape, *arguments)

    @property
    def control_modes(self) -> frozenset[ControlMode]:
        return frozenset([ControlMode.VELOCITY] if False in self._has_rigid_body else ControlMode)

    def _get_setpoint_size(self, modes: Array, setpoints: Array) -> int:
        """Kernels do not check bounds, so `setpoints` must be as wide as the widest mode in use."""
        size = min(max(np.shape(setpoints)[-1], 4), self.rotor_capacity)
        if size < self.rotor_capacity and self.backend.device is None:
            return int(self._nominal[np.equal(modes, ControlMode.MOTOR), col.ROTOR_COUNT].max(initial=size))
        return size

    def _allocate_array(self, *trailing_shape: int) -> Array:
        return self.backend.make_zeros((*self.shape, *trailing_shape))

    def _make_contiguous(self, array: Array, dtype: Any) -> Array:
        """Kernels are compiled for one dtype and memory layout."""
        if self.backend.device is None:
            return np.require(array, dtype, ["C", "W"])
        return array.to(self.backend.get_dtype(dtype)).contiguous()

    def _make_initial_state(self, layout: Layout) -> FloatArray:
        state = np.zeros(self.state.shape[1:])
        state[:, : col.VELOCITY], state[:, col.FORCE + 2] = layout.starts, -GRAVITY
        if layout.headings is not None:
            state[:, col.YAW] = layout.headings - math.tau * np.round(np.divide(layout.headings, math.tau))
        if layout.velocities is not None:
            state[:, col.VELOCITY : col.ROLL] = layout.velocities
        if layout.tilts is not None:
            state[:, col.ROLL : col.YAW] = layout.tilts
        return state

    @staticmethod
    def _check_shape(name: str, array: Array, expected: tuple[int, ...]) -> None:
        if (shape := tuple(np.shape(array))) != expected:
            raise ValueError(f"expected {name} of shape {expected}, got {shape}")
