"""One episode's world, drawn from a scenario and a seed. The same seed gives the same episode on any simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...core.arrays import FloatArray
from ..geometry.primitives import CENTRE, SOLID_COLUMNS, stack_solids


@dataclass(frozen=True)
class Appearance:
    """Ground, sky and light."""

    texture_seed: int = 0
    patch_size: float = 8.0
    ground: tuple[float, float, float] = (104.0, 128.0, 82.0)
    sky: tuple[float, float, float] = (150.0, 190.0, 235.0)
    brightness: float = 1.0
    sun_azimuth_deg: float = 205.0  # where the sun stands, clockwise from north
    ground_contrast: float = 0.9  # from the darkest patch to the lightest, as a fraction of the ground's colour
    sky_glow: float = 0.0  # the sky is this fraction brighter towards the sun's azimuth, and as much darker opposite
    cloud_contrast: float = 0.0  # as `ground_contrast`, of patches in the sky
    wall_contrast: float = 0.0  # likewise, of patches on the solids that are not targets


@dataclass(frozen=True)
class Layout:
    """The initial state of one episode in one world, which `Mission.draw` returns."""

    starts: FloatArray  # (uavs, 3)
    solids: FloatArray  # (solids, SOLID_COLUMNS); the first rows are the targets
    drift: FloatArray  # (3,), m/s; the task adds it to the commands, so simulators ignore it
    look: Appearance = Appearance()
    flight_scale: tuple[float, float, float] = (1.0, 1.0, 1.0)  # factors on tilt lag, thrust and drag
    targets: int = 1  # how many of the first solids a camera's boxes can be on
    moving: int = 0  # how many of the first solids `Simulator.move` places
    headings: FloatArray | None = None  # (uavs,), radians clockwise from north; all north if None
    goals: FloatArray | None = None  # (uavs, 3), each UAV's own point, in missions that give one
    routes: tuple[FloatArray, ...] = ()  # (points, 3) from each start to its goal, in missions that plan routes
    velocities: FloatArray | None = None  # (uavs, 3), at the start; at rest if None
    tilts: FloatArray | None = None  # (uavs, 2), roll and pitch at the start, in radians; level if None
    vehicle_variation: FloatArray | None = None  # from `VehicleRandomisationConfig.draw_variation`
    wind_mps: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the air's mean velocity
    wind_seed: int = 0  # of gusts and turbulence; below 2**24, so that float32 holds it

    def __post_init__(self) -> None:
        if np.shape(self.solids)[1:] != (SOLID_COLUMNS,):
            object.__setattr__(self, "solids", stack_solids(self.solids))

    @property
    def target(self) -> FloatArray:
        return self.solids[0, CENTRE : CENTRE + 3]


class LayoutSampler(Protocol):
    def draw(self, rng: np.random.Generator) -> Layout: ...


def draw_layout(scenario: LayoutSampler, seed: int | Sequence[int]) -> Layout:
    return scenario.draw(np.random.default_rng(seed))
