"""The embedded simulator with its grey, colour and depth frames rendered by MuJoCo."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np

from ....core.arrays import Backend
from ...layouts.layout import Layout
from ...readings import Sensors
from ...scene.scenario import Scenario
from ..embedded.simulator import EmbeddedSimulator
from .config import MujocoConfig
from .sensor_renderer import MujocoSensorRenderer


class MujocoSimulator(EmbeddedSimulator):
    _MESH_CAMERA_KINDS = ("boxes",)  # MuJoCo draws the mesh in the other cameras

    def __init__(self, scenario: Scenario, n_worlds: int, sensors: Sensors, config: MujocoConfig | None = None) -> None:
        self._mujoco_config = config or MujocoConfig()
        super().__init__(scenario, n_worlds, sensors)

    def reset(self, world: int, layout: Layout) -> None:
        super().reset(world, layout)
        # Each episode gets different photographs, even in a scenario whose textures are not randomised.
        content = np.array(layout.starts, float).tobytes() + layout.solids[:1].tobytes()
        seed = zlib.crc32(content, layout.look.texture_seed)
        self._mujoco.appearances[world] = dataclasses.replace(layout.look, texture_seed=seed)

    def close(self) -> None:
        self._mujoco.scene_renderer.close()

    def _make_sensor_renderer(
        self, shape: tuple[int, int], sensors: Sensors, backend: Backend, threads: int, radii: Sequence[float] | None
    ) -> MujocoSensorRenderer:
        mesh = self.solids.mesh
        self._mujoco = MujocoSensorRenderer(
            shape, sensors, self._mujoco_config, radii, mesh.triangles if mesh else None
        )
        return self._mujoco
