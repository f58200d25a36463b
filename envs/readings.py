"""What a simulator is asked to sense, and what it gives. Arrays are batched as (worlds, uavs, ...)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, Self

from numpy.typing import NDArray

from ..core.arrays import BoolArray, ByteArray, FloatArray, IntArray, is_numpy, to_numpy
from .config.scene_config import CameraMountConfig, Site

POLICY_PX = 84
MIN_BOX_WIDTH = 0.02  # as a fraction of the frame; a narrower target has no true box
_LEG_S = 0.1  # between the points of a path; the true curve leaves such a leg by under a centimetre

# Columns of `Reading.motion`, three for each. Velocity is north, east and up. The others have AirSim's signs: roll,
# pitch and yaw in radians, then what a gyroscope (rad/s) and an accelerometer (m/s^2) feel forward, right and down.
VELOCITY, ATTITUDE, BODY_RATES, SPECIFIC_FORCE, MOTION_COLUMNS = 0, 3, 6, 9, 12


def count_path_points(scenario: Site) -> int:
    """How many points the path of one step needs."""
    return count_points_in_step(scenario.step_s)


def count_points_in_step(step_s: float) -> int:
    return math.ceil(step_s / _LEG_S - 1e-9) + 1


@dataclass(frozen=True)
class Imager:
    """A camera that looks along the UAV's heading. For each UAV it gives, by `kind`:

    - `grey`: (height, width) bytes, and `colour`: (height, width, 3) bytes of RGB;
    - `depth`: (height, width) float32 metres along the camera's axis, and `range_m` where nothing is nearer;
    - `boxes`: (4 * targets,), each target's left, top, right and bottom as fractions of the frame. They are zeros when
      the target is mostly hidden or under 2% of the frame wide.
    """

    kind: Literal["grey", "colour", "depth", "boxes"]
    width: int
    height: int
    fov_deg: float = 90.0  # horizontal; pixels are square
    pitch_deg: float = 0.0  # -90 looks straight down, with the heading at the top of the frame
    stabilised: bool = True  # otherwise it rolls and pitches with the body
    range_m: float = 20.0
    targets: int = 1  # for `boxes`: that many of the layout's first solids
    hides_targets: bool = False  # draw the world without the layout's targets
    agents: range | None = None  # the UAVs that carry it, if not all do; the others' rows mean nothing

    @classmethod
    def on(cls, mount: CameraMountConfig, kind: Any, width: int, height: int, **options: Any) -> Self:
        return cls(kind, width, height, mount.fov_deg, mount.pitch_deg, mount.stabilised, **options)


@dataclass(frozen=True)
class Rays:
    """Range finders that turn with the heading but do not tilt. For each UAV they give (len(bearings_deg),) metres to
    a solid or the ground, infinite where there is none within `range_m`. They do not see other UAVs."""

    bearings_deg: tuple[float, ...]  # clockwise from the heading
    range_m: float = 40.0
    pitch_deg: float = 0.0  # -90 points straight down
    agents: range | None = None  # as for `Imager`

    @classmethod
    def from_beam_count(cls, beams: int, range_m: float) -> Self:
        return cls(tuple(360 * beam / beams for beam in range(beams)), range_m)


@dataclass(frozen=True)
class Sensors:
    """What each reading must hold, under these names, and which calls will come beside `reset` and `command`."""

    cameras: Mapping[str, Imager] = field(default_factory=dict)
    rays: Mapping[str, Rays] = field(default_factory=dict)
    motion: bool = False
    turns: bool = False  # `turn` will be called, or UAVs start with headings other than north
    moves: bool = False  # `move` will be called


class Status(IntEnum):
    READY = 0  # the world has executed its last command, and the reading shows the result
    BUSY = 1  # not yet; it takes no new command, and its rows mean nothing
    LOST = 2  # its simulator failed; its rows mean nothing, and its next command must be a reset


@dataclass
class Reading:
    """`reading[name]` is what the camera or the rays of that name in `Sensors` gave, as (worlds, uavs, ...).

    Rows of UAVs that are not flying mean nothing. The arrays may be overwritten by the next `read`.
    """

    status: IntArray  # (worlds,), a Status
    path: FloatArray  # (worlds, uavs, points >= 2, 3), evenly timed from the step's start to its end
    contact: BoolArray  # (worlds, uavs), touched a solid or the ground during the step
    colour: ByteArray | None = None  # the frames that a detector asked for
    true_boxes: FloatArray | None = None  # the boxes that a detector asked for
    metrics: dict[str, float] = field(default_factory=dict)  # the simulator's health so far, logged under sim/
    others: dict[str, NDArray[Any]] = field(default_factory=dict)  # the sensors that have no field of their own
    motion: FloatArray | None = None  # (worlds, uavs, MOTION_COLUMNS), at the step's end
    lapsed: BoolArray | None = None  # (worlds, uavs), the vehicle dropped its command for part of the step
    contact_fraction: FloatArray | None = None  # (worlds, uavs), how far through the step `contact` began
    sensed: FloatArray | None = None  # (worlds, uavs, 15): position and `motion` as delayed sensors give them

    @property
    def position(self) -> FloatArray:
        return self.path[:, :, -1]

    def to_host(self) -> Self:
        """Return this reading with NumPy arrays."""
        if is_numpy(self.path):
            return self
        arrays: dict[str, Any] = {name: to_numpy(value) for name, value in vars(self).items() if hasattr(value, "ndim")}
        return replace(self, **arrays, others={name: to_numpy(value) for name, value in self.others.items()})

    def __getitem__(self, name: str) -> Any:
        """None if the simulator did not give it."""
        return getattr(self, name) if name in _OWN_FIELDS else self.others.get(name)

    def __setitem__(self, name: str, values: NDArray[Any]) -> None:
        (vars(self) if name in _OWN_FIELDS else self.others)[name] = values


_OWN_FIELDS = ("colour", "true_boxes")
