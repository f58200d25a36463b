"""The embedded Simulator: many environments, stepped and rendered by compiled kernels."""

from collections.abc import Sequence

import numpy as np

from ....core.arrays import NUMPY, Array, Backend, FloatArray, copy_where
from ....core.errors import SkysweepError
from ...config.control_mode import ControlMode
from ...dynamics.fleet import Fleet
from ...geometry.queries import find_contacts
from ...layouts.layout import Layout
from ...rendering.shading import LOOK_COLUMNS, pack_appearance
from ...scene.scenario import Scenario
from ...scene.solids import Solids
from ...simulator import Reading, Sensors
from .sensor_renderer import SensorRenderer


class EmbeddedSimulator:
    """Follows the `Simulator` protocol. On a torch `backend`, episodes begin as copies of a staging simulator's."""

    supports_mesh = True
    _MESH_CAMERA_KINDS: tuple[str, ...] = ("grey", "colour", "depth", "boxes")  # those that `MeshLayer` updates

    def __init__(
        self, scenario: Scenario, n_worlds: int, sensors: Sensors, threads: int = 1, backend: Backend = NUMPY
    ) -> None:
        if scenario.mesh and backend.device:
            raise SkysweepError(f"scenario.mesh: expected NumPy arrays on a CPU, got the device {backend.device!r}")
        self._scenario, self._backend, zeros = scenario, backend, backend.make_zeros
        vehicles = [group.scenario.vehicle for group in scenario.agent_groups for _ in range(group.count)]
        self._shape = shape = (n_worlds, len(vehicles))
        self.fleet = Fleet(*shape, scenario.step_s, vehicles, scenario.wind, backend)
        self._is_coloured = any(camera.kind in ("grey", "colour") for camera in sensors.cameras.values())
        self.solids = Solids(n_worlds, self._is_coloured, backend, mesh=scenario.load_mesh())
        radii = [vehicle.radius_m for vehicle in vehicles]
        self._radii = backend.from_numpy(radii)
        self._targets, self._looks = zeros(n_worlds, np.int64), zeros((n_worlds, LOOK_COLUMNS))
        self._present, self._unread = zeros(shape, bool), zeros(n_worlds, bool)
        self._yaw_rate_dps: Array | None = None
        self._poses: Array | None = None
        self._renderer = self._make_sensor_renderer(shape, sensors, backend, threads, radii)
        self._mesh_layer = None
        if mesh := self.solids.mesh:
            from .mesh_layer import MeshLayer  # loads Embree

            self._mesh_layer = MeshLayer(mesh, self._renderer, sensors, shape, radii, self._MESH_CAMERA_KINDS)
        self._reading = Reading(zeros(n_worlds, np.int64), self.fleet.path, zeros(shape, bool))
        self._reading.contact_fraction = zeros(shape)
        self._reading.motion = self.fleet.motion if sensors.motion else None
        if scenario.randomise.vehicle.sensor_delay_s or any(vehicle.sensor_delay_s for vehicle in vehicles):
            self._reading.sensed = self.fleet.sensed
        for name, output in self._renderer.outputs.items():
            self._reading[name] = output

    @property
    def control_modes(self) -> frozenset[ControlMode]:
        return self.fleet.control_modes

    def reset(self, world: int, layout: Layout) -> None:
        self.fleet.reset(world, layout)
        self.solids.reset(world, layout)
        if self._is_coloured:
            self._looks[world] = pack_appearance(layout.look)
        self._targets[world] = min(layout.targets, len(layout.solids))
        self._reading.contact[world] = False
        self._present[world] = self._unread[world] = True

    def make_staging_copy(self, env_count: int) -> EmbeddedSimulator:
        """Return a NumPy simulator without sensors, whose rows can be copied into this one's."""
        staging = EmbeddedSimulator(self._scenario, env_count, Sensors())
        staging._is_coloured = self._is_coloured
        staging.solids = Solids(env_count, self._is_coloured, keeps_common=True, mesh=self.solids.mesh)
        return staging

    def get_episode_arrays(self) -> list[Array]:
        """Return the arrays that `reset` writes, each with a row for each environment."""
        looks = [self._looks] if self._is_coloured else []
        arrays = [self._targets, self._present, self._unread, *looks]
        return [*self.fleet.get_episode_arrays(), *self.solids.get_episode_arrays(), *arrays]

    def place(self, world: int, solids: FloatArray) -> None:
        self.solids.add(world, solids)
        self._unread[world] = True

    def turn(self, yaw_rate_dps: Array) -> None:
        self._yaw_rate_dps = self._backend.xp.asarray(yaw_rate_dps, copy=True)

    def move(self, poses: Array) -> None:
        self._poses = self._backend.xp.asarray(poses, dtype=self._looks.dtype, copy=True)

    def command(self, velocity: Array, flying: Array) -> None:
        self.fleet.fly(velocity, flying, self._yaw_rate_dps)
        self._finish_step(flying)

    def control(self, modes: Array, setpoints: Array, flying: Array) -> None:
        self.fleet.control(modes, setpoints, flying)
        self._finish_step(flying)

    def read(self) -> Reading:
        mask = self._present & self._unread[:, None]
        self._unread[...] = False
        self._renderer.render(self.solids.index, self._targets, self.fleet.sensed, mask, self._looks)
        if self._mesh_layer:
            self._mesh_layer.render(self.solids.index, self._targets, self.fleet.sensed, mask, self._looks)
        return self._reading

    def close(self) -> None:
        pass

    def _finish_step(self, flying: Array) -> None:
        flying, reading = self._backend.xp.asarray(flying), self._reading
        stepping = flying.any(axis=1)
        copy_where(self._present, flying, stepping)
        self._unread |= stepping
        if self._poses is not None:
            self.solids.move(self._poses, stepping)
        self._yaw_rate_dps = self._poses = None
        find_contacts(
            self.solids.index, flying, self.fleet.path, self._radii, reading.contact, reading.contact_fraction
        )
        if mesh := self.solids.mesh:
            mesh.merge_contacts(flying.copy(), self.fleet.path, self._radii, reading.contact, reading.contact_fraction)

    def _make_sensor_renderer(
        self, shape: tuple[int, int], sensors: Sensors, backend: Backend, threads: int, radii: Sequence[float] | None
    ) -> SensorRenderer:
        return SensorRenderer(shape, sensors, backend, threads, radii)
