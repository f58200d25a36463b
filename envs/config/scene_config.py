"""The scene of a mission, and the UAVs that fly in it. Positions are [north, east, altitude] in metres."""

import itertools
import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from ...core.settings import Settings
from .vehicle_config import VehicleConfig, VehicleField, VehicleRandomisationConfig, load_vehicle

MAX_UAVS = 256
MAX_OBSTACLES = 5000
UAV_RADIUS = 0.35


def _check_ordered(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise ValueError(f"write the lower end first: [{span[1]:g}, {span[0]:g}]")
    return span


def _parse_hex_colour(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"#[0-9a-fA-F]{6}", value.strip()):
        raise ValueError('write a colour as "#rrggbb", in quotes, since a bare # starts a comment')
    return value.strip().lower()


Point = tuple[float, float, float]
Spread = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
Size = tuple[PositiveFloat, PositiveFloat, PositiveFloat]
Span = Annotated[tuple[float, float], AfterValidator(_check_ordered)]
_NonNegativeSpan = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(_check_ordered)]
Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$"), BeforeValidator(_parse_hex_colour)]
_NUMBER_AS_SPAN = BeforeValidator(
    lambda value: (value, value) if isinstance(value, int | float) else value,
    json_schema_input_type=float | tuple[float, float],
)
Shape = Literal["box", "sphere", "cylinder"]


class Bounds(Settings):
    """The airspace. Leaving it is a crash."""

    north: Span
    """The minimum and maximum distance north of the origin, in metres."""
    east: Span
    """The minimum and maximum distance east of the origin, in metres."""
    altitude: Span
    """The minimum and maximum height above the ground, in metres."""

    @property
    def centre(self) -> tuple[float, float]:
        """North and east."""
        return sum(self.north) / 2, sum(self.east) / 2


class CameraMountConfig(Settings):
    """A camera's mounting. It points along the heading."""

    fov_deg: float = Field(90, ge=10, le=150)
    """Horizontal field of view."""
    stabilised: bool = True
    """Stays level; otherwise it rolls and pitches with the body."""
    pitch_deg: float = Field(0, ge=-90, le=90)
    """Above the horizon; -90 looks straight down."""


class UavConfig(Settings):
    starts: tuple[Point, ...] = Field((), max_length=MAX_UAVS)
    """One point per UAV, unless the mission chooses the starts."""
    spread: Spread = (0, 0, 0)
    """Half-width of a uniform sample around each start."""
    max_speed_mps: Size = (5, 5, 2)
    """The velocity command that an action of 1 gives."""
    max_yaw_rate_dps: float = Field(90, gt=0, le=360)
    """The yaw rate command that an action of 1 gives."""
    altitude_band: Span = (3, 10)
    """The barometer limits the climb command to keep the UAV within this range."""
    min_separation: NonNegativeFloat = 1
    """Two UAVs closer than this have collided."""
    camera: CameraMountConfig = CameraMountConfig()
    """The detector's camera, and that of each camera sensor which does not say otherwise."""


class TargetConfig(Settings):
    centre: Point | None = None
    """All that the `marker` mission knows of the target's position."""
    spread: Spread = (0, 0, 0)
    """Half-width of a uniform sample of the true position around `centre`."""
    shape: Shape = "box"
    """The shape that fills `size`. A cylinder stands upright."""
    size: Size = (2, 2, 2)
    """Its full extent north, east and up, in metres."""
    colour: Colour = "#ffd21f"
    """As "#rrggbb", in quotes."""
    search_radius: PositiveFloat = 20
    """Inside this distance of `centre` the reward follows the detection box."""
    arrival_area: float = Field(0.01, gt=0, lt=1)
    """A UAV declares arrival when its box covers more than this fraction of the frame."""


class ZoneConfig(Settings):
    """An invisible cut-off cone that stands on the ground."""

    at: tuple[float, float]
    """Where its axis stands, as [north, east]."""
    radius: PositiveFloat
    """At altitude 0."""
    top_radius: NonNegativeFloat
    """At `height`."""
    height: PositiveFloat
    """The altitude of its top, in metres."""


class GroundConfig(Settings):
    texture_seed: int = Field(0, ge=0, lt=2**31)
    """Chooses the ground's pattern."""
    patch_size: float = Field(8, ge=0.1)
    """Side of the square patches of random shade."""


class ObstacleConfig(Settings):
    """Solid and visible."""

    shape: Shape = "box"
    """The shape that fills `size`. A cylinder stands upright."""
    at: tuple[float, float]
    """Its centre, as [north, east]."""
    size: Size
    """Its full extent north, east and up before it is turned, in metres."""
    colour: Colour = "#6e6e73"
    """As "#rrggbb", in quotes."""
    base: NonNegativeFloat = 0
    """The altitude of its underside, for roofs and the lintels of windows."""
    yaw_deg: float = 0
    """It is turned clockwise by this, as seen from above."""
    pitch_deg: float = 0
    """Its front then rises by this, about its centre."""
    roll_deg: float = 0
    """Its right side then sinks by this, about its centre."""


class RandomObstacleConfig(Settings):
    """Obstacles placed at random in each episode, clear of the starts, the goals and the targets."""

    shape: Shape = "box"
    """The shape of each. A cylinder stands upright."""
    count: int = Field(ge=1, le=MAX_OBSTACLES)
    """How many to place. One for which no free position is found is omitted."""
    north: Span
    """The range in which their centres lie, north of the origin."""
    east: Span
    """The range in which their centres lie, east of the origin."""
    min_size: Size
    """The minimum extent north, east and up, in metres."""
    max_size: Size
    """The maximum extent. Each side is sampled uniformly between the two."""
    colours: tuple[Colour, ...] = Field(("#6e6e73",), min_length=1)
    """Each gets one of these, written as "#rrggbb" in quotes."""
    gap: NonNegativeFloat = 4
    """Minimum clearance from each to the other scattered obstacles, the starts, the goals and the targets."""
    overlap: bool = False
    """They are placed without regard to one another, so `gap` holds only around starts, goals and targets."""
    square: bool = False
    """Each is as wide as it is deep, as a trunk is."""
    turned: bool = False
    """Each has a random yaw."""


class WindConfig(Settings):
    """Moving air, which acts through the vehicle's drag. No policy observes it."""

    speed_mps: Annotated[_NonNegativeSpan, _NUMBER_AS_SPAN] = (0, 0)
    """The mean wind's speed: one value, or a range that is sampled for each episode."""
    from_deg: Annotated[Span, _NUMBER_AS_SPAN] = (0, 360)
    """The direction from which it blows, clockwise from north: one value or a range."""
    gust_mps: NonNegativeFloat = 0
    """Each gust peaks at between half of this speed and all of it, in a random horizontal direction."""
    gust_duration_s: PositiveFloat = 2
    """The time from a gust's start to its end."""
    gust_interval_s: PositiveFloat = 5
    """There is one gust in each interval of this length, at a random time."""
    turbulence_mps: NonNegativeFloat = 0
    """The standard deviation of the turbulence along each axis."""
    turbulence_time_s: PositiveFloat = 1
    """The turbulence's correlation time."""

    @model_validator(mode="after")
    def _check_gust_timing(self) -> Self:
        if self.gust_duration_s > self.gust_interval_s:
            raise ValueError(
                f"gust_duration_s: expected at most gust_interval_s={self.gust_interval_s:g}, "
                f"got {self.gust_duration_s:g}"
            )
        return self

    @property
    def is_calm(self) -> bool:
        return not (self.speed_mps[1] or self.gust_mps or self.turbulence_mps)


class RandomisationConfig(Settings):
    """Variation per episode that helps a policy move to another simulator."""

    textures: bool = False
    """A new ground pattern, and new shades of ground and sky."""
    light: float = Field(0, ge=0, lt=1)
    """Brightness varies by this fraction, and the sun moves."""
    flight: float = Field(0, ge=0, le=0.3)
    """Tilt lag, thrust and drag vary by this fraction."""
    sky: float = Field(0, ge=0, lt=1)
    """The sky is brighter on one side by up to this fraction, and has clouds in proportion."""
    dusk: float = Field(0, ge=0, lt=1)
    """The sky alone is darker by up to this fraction, so that obstacles may be the lighter."""
    terrain: float = Field(0, ge=0, le=1)
    """How far the ground varies beyond `textures`: in tone, in contrast, and from broad patches to fine grain."""
    shades: float = Field(0, ge=0, le=1)
    """How far each obstacle's colour moves towards a random one. Walls also get random patches."""
    scenery: int = Field(0, ge=0, le=100)
    """Up to this many buildings stand in the distance."""
    exposure: float = Field(0, ge=0, lt=1)
    """Each grey or colour frame is brighter at one edge than at the other, by up to this fraction."""
    noise: float = Field(0, ge=0, le=0.5)
    """Each pixel of a camera sensor is off by about this fraction, on top of the sensor's own `noise`."""
    invalid_pixels: float = Field(0, ge=0, le=0.5)
    """The fraction of depth pixels and ranges that read as invalid."""
    vehicle: VehicleRandomisationConfig = VehicleRandomisationConfig()
    """The variation of each of the vehicle's parameters."""

    def merge_maximum(self, other: RandomisationConfig) -> Self:
        """Return the field-wise maximum of this config and `other`."""
        return _compute_maximum(self, other)


def _compute_maximum(first: Any, second: Any) -> Any:
    if not isinstance(first, Settings):
        return max(first, second)
    return first.model_copy(update={name: _compute_maximum(value, getattr(second, name)) for name, value in first})


class Site(Settings):
    """A scenario without its mission, sensors and action."""

    name: str = "scenario"
    """What reports call the scenario. By default, its file's name."""
    step_s: float = Field(0.5, ge=0.02, le=5)
    """Simulated time between two actions."""
    max_steps: int = Field(150, ge=1, le=100_000)
    """A flight that has not ended after this many steps times out."""
    bounds: Bounds
    """The airspace. A UAV that leaves it has crashed."""
    city: str | None = Field(None, min_length=1)
    """A GeoJSON file of building footprints for the `city` mission, which otherwise generates them."""
    drift_spread_mps: Spread = (0, 0, 0)
    """Half-width of a uniform offset on velocity commands, which is constant within an episode and not observed."""
    uavs: UavConfig = UavConfig()
    """The UAVs' starts, speed limits and camera."""
    vehicle: VehicleField = Field(default_factory=lambda: load_vehicle("airsim"))
    """The airframe and its controller: a preset such as `airsim` or `racer`, a YAML file, or a mapping."""
    wind: WindConfig = WindConfig()
    """Mean wind, gusts and turbulence."""
    target: TargetConfig | None = None
    """What the detector looks for, in missions that have something to find."""
    no_fly_zones: tuple[ZoneConfig, ...] = Field((), max_length=MAX_OBSTACLES)
    """Invisible cones. A UAV that enters one has crashed."""
    ground: GroundConfig = GroundConfig()
    """The ground's pattern."""
    light: float = Field(1, gt=0, le=4)
    """Multiplies the brightness of everything."""
    obstacles: tuple[ObstacleConfig, ...] = Field((), max_length=MAX_OBSTACLES)
    """Solids that have the same position in every episode."""
    scatter: tuple[RandomObstacleConfig, ...] = Field((), max_length=16)
    """Groups of solids that are placed at random in each episode."""
    randomise: RandomisationConfig = RandomisationConfig()
    """How appearance and dynamics vary between episodes, in training and in evaluation alike."""

    def _list_vehicles(self) -> list[VehicleConfig]:
        """Return the vehicle of each UAV in turn. The last entry also applies to any further UAVs."""
        return [self.vehicle]

    @model_validator(mode="after")
    def _check_starts(self) -> Self:
        vehicles = self._list_vehicles()
        for index, start in enumerate(self.uavs.starts):
            radius_m = vehicles[min(index, len(vehicles) - 1)].radius_m
            if hazard := self._find_start_hazard(start, self.uavs.spread, radius_m):
                raise ValueError(f"uavs.starts.{index}: can lie {hazard}; move it or reduce uavs.spread")
        for (i, a), (j, b) in itertools.combinations(enumerate(self.uavs.starts), 2):
            if _compute_min_distance(a, b, [2 * half for half in self.uavs.spread]) < self.uavs.min_separation:
                raise ValueError(
                    f"uavs.starts.{j}: can lie within min_separation of start {i}; move it or reduce uavs.spread"
                )
        return self

    @model_validator(mode="after")
    def _check_wind_has_effect(self) -> Self:
        vehicles = self._list_vehicles()
        has_drag = (
            vehicle.has_rigid_body and any(vehicle.linear_drag + vehicle.quadratic_drag) for vehicle in vehicles
        )
        if not (self.wind.is_calm or any(has_drag)):
            raise ValueError(
                f"wind: has no effect on the vehicle {vehicles[0].name!r}; expected a rigid body with linear_drag or "
                "quadratic_drag, such as vehicle=airsim"
            )
        return self

    def _find_start_hazard(self, start: Point, spread: Spread, radius_m: float) -> str | None:
        lowest = start[2] - spread[2]
        for (axis, (low, high)), middle, half in zip(self.bounds, start, spread, strict=True):
            if middle - half < low or middle + half > high:
                return f"outside bounds.{axis}"
        if lowest <= radius_m:
            return "on or under the ground"
        for index, zone in enumerate(self.no_fly_zones):
            heights = (lowest, min(start[2] + spread[2], zone.height))
            max_radius = max(zone.radius + (zone.top_radius - zone.radius) * h / zone.height for h in heights)
            if lowest <= zone.height and _compute_min_distance(start[:2], zone.at, spread[:2]) <= max_radius:
                return f"inside no_fly_zones.{index}"
        for index, obstacle in enumerate(self.obstacles):
            if _can_overlap(start, spread, obstacle, radius_m):
                return f"inside obstacles.{index}"
        return None


def _compute_min_distance(a: Any, b: Any, tolerances: Any) -> float:
    """Return the minimum distance between two points if each coordinate may move by its tolerance."""
    return math.hypot(*(max(abs(p - q) - tolerance, 0) for p, q, tolerance in zip(a, b, tolerances, strict=True)))


def _can_overlap(start: Point, spread: Spread, obstacle: ObstacleConfig, radius_m: float) -> bool:
    offset = [start[0] - obstacle.at[0], start[1] - obstacle.at[1], start[2] - obstacle.base - obstacle.size[2] / 2]
    tolerances = list(spread)
    for i, j, angle_deg in ((0, 1, obstacle.yaw_deg), (0, 2, obstacle.pitch_deg), (2, 1, obstacle.roll_deg)):
        cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
        offset[i], offset[j] = cos * offset[i] + sin * offset[j], cos * offset[j] - sin * offset[i]
        first, second = tolerances[i], tolerances[j]
        tolerances[i], tolerances[j] = abs(cos) * first + abs(sin) * second, abs(cos) * second + abs(sin) * first
    along, across, up = (
        max(abs(distance) - tolerance, 0) / (side / 2 + radius_m)
        for distance, tolerance, side in zip(offset, tolerances, obstacle.size, strict=True)
    )
    norms = {"box": max(along, across, up), "sphere": math.hypot(along, across, up)}
    return norms.get(obstacle.shape, max(math.hypot(along, across), up)) <= 1
