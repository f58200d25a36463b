"""A multirotor's airframe and flight controller, its presets, and its variation between episodes."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from ...core.arrays import FloatArray
from ...core.errors import SkysweepError
from ...core.settings import Settings, locate_yaml_file, read_mapping, validate

PRESET_DIRECTORY = Path(__file__).parent / "vehicles"
GRAVITY = 9.81
MAX_ROTORS = 12
MAX_DELAY_S = 0.25  # of a vehicle's own delay, and again of the random delay that is added to it

Delay = Annotated[float, Field(ge=0, le=MAX_DELAY_S)]
Variation = Annotated[float, Field(ge=0, le=0.9)]
DragCoefficients = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]


class RotorConfig(Settings):
    at: tuple[float, float]
    """Its position from the centre of mass, as [forward, right] in metres."""
    clockwise: bool
    """Its direction of rotation, seen from above."""


class ControllerConfig(Settings):
    """The cascade from velocity through attitude and body rate to the motors. Pairs are [horizontal, vertical]."""

    kind: Literal["cascade", "simple_flight", "simple_flight_fit"] = "cascade"
    """`cascade` is structured like ArduPilot and PX4, and `simple_flight` like AirSim's firmware.
    `simple_flight_fit` is a fixed model of the latter's velocity response, which reads only `radius_m`."""
    max_acceleration_mps2: tuple[PositiveFloat, PositiveFloat] = (5, 4)
    """`cascade` ramps its velocity reference towards the command within this acceleration."""
    max_jerk_mps3: tuple[PositiveFloat, PositiveFloat] = (15, 15)
    """`cascade` changes that acceleration within this jerk."""
    max_climb_mps: tuple[PositiveFloat, PositiveFloat] = (100, 100)
    """`cascade` limits the vertical velocity command to these speeds, as [up, down]."""
    velocity_gain: tuple[PositiveFloat, PositiveFloat] = (2, 4)
    """Acceleration per velocity error, in 1/s."""
    velocity_integral_gain: tuple[NonNegativeFloat, NonNegativeFloat] = (1, 2)
    """Acceleration per integrated velocity error, in 1/s^2. `simple_flight` has only the vertical one."""
    max_tilt_deg: float = Field(35, gt=0, le=80)
    """The limit on the tilt that the velocity loop commands, and the range of the `attitude` action."""
    attitude_gain: PositiveFloat = 7
    """Body rate per attitude error, in 1/s."""
    heading_gain: NonNegativeFloat = 0
    """Yaw rate per error against the integral of the yaw rate command, in 1/s. With 0, only the rate is tracked."""
    max_heading_rate_dps: PositiveFloat = 360
    """The limit on the yaw rate command of a velocity or attitude setpoint."""
    max_rate_rad_s: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (4, 4, 3)
    """Limits on the commanded roll, pitch and yaw rates, and the range of the `body_rate` action."""
    rate_gain: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (20, 20, 6)
    """Angular acceleration per body rate error in roll, pitch and yaw, in 1/s."""
    max_yaw_acceleration_rad_s2: PositiveFloat = 10
    """The limit on the yaw acceleration that the rate loop commands."""


class VehicleConfig(Settings):
    """A rigid body with rotors that thrust along its up axis. Triples are along [forward, right, down]."""

    name: str = "vehicle"
    """What reports call the vehicle. By default, its file's name."""
    mass_kg: PositiveFloat
    """The take-off mass."""
    inertia_kgm2: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """The principal moments of inertia."""
    radius_m: float = Field(0.35, gt=0, le=10)
    """The radius of the sphere that collides."""
    rotors: tuple[RotorConfig, ...] = Field(min_length=4, max_length=MAX_ROTORS)
    """In the order of the `motor` action's values."""
    max_thrust_n: PositiveFloat
    """One rotor's thrust at a motor command of 1."""
    min_thrust_n: NonNegativeFloat = 0
    """One rotor's thrust at a motor command of 0."""
    thrust_expo: float = Field(0, ge=0, le=1)
    """Between those, thrust follows (1 - expo) u + expo u^2 for a motor command u."""
    torque_per_thrust_m: PositiveFloat = 0.016
    """A rotor's reaction torque divided by its thrust."""
    motor_lag_s: float = Field(0.03, ge=0, le=1)
    """The time constant with which a motor follows its command."""
    linear_drag: DragCoefficients = (0, 0, 0)
    """Drag per airspeed, in N/(m/s)."""
    quadratic_drag: DragCoefficients = (0, 0, 0)
    """Drag per squared airspeed, in N/(m/s)^2."""
    action_delay_s: Delay = 0
    """The time from an action until the controller receives it."""
    sensor_delay_s: Delay = 0
    """The age of the pose and motion from which the policy's sensors are read."""
    physics_step_s: float = Field(0.005, ge=0.0002, le=0.025)
    """The longest step of the integrator and the controller. Delays are rounded to a whole number of steps."""
    controller: ControllerConfig = ControllerConfig()
    """The flight controller's gains and limits."""

    @model_validator(mode="after")
    def _check_can_hover(self) -> Self:
        if not self.min_thrust_n / self.max_thrust_n < self.hover_thrust < 1:
            raise ValueError(
                f"cannot hover: mass_kg={self.mass_kg:g} needs {self.hover_thrust * self.max_thrust_n:.3g} N from each "
                f"rotor; expected that between min_thrust_n={self.min_thrust_n:g} and "
                f"max_thrust_n={self.max_thrust_n:g}"
            )
        effectiveness = self.compute_effectiveness()
        if np.linalg.matrix_rank(effectiveness) < 4 or np.linalg.pinv(effectiveness)[:, 0].min() <= 0:
            raise ValueError(
                "rotors: cannot control thrust, roll, pitch and yaw independently; expected rotors on all sides of "
                "the centre of mass, with neighbours turning in opposite directions"
            )
        return self

    @property
    def hover_thrust(self) -> float:
        """The fraction of the maximum thrust that carries the weight."""
        return self.mass_kg * GRAVITY / (len(self.rotors) * self.max_thrust_n)

    @property
    def hover_command(self) -> float:
        """The motor command that carries the weight."""
        curve = (self.hover_thrust * self.max_thrust_n - self.min_thrust_n) / (self.max_thrust_n - self.min_thrust_n)
        linear = 1 - self.thrust_expo
        return 2 * curve / (linear + math.sqrt(linear**2 + 4 * self.thrust_expo * curve))

    @property
    def has_rigid_body(self) -> bool:
        return self.controller.kind != "simple_flight_fit"

    def compute_effectiveness(self) -> FloatArray:
        """Return the total thrust and the roll, pitch and yaw torques per newton of each rotor, as (4, rotors)."""
        torque = self.torque_per_thrust_m
        rows = [(1, -rotor.at[1], rotor.at[0], -torque if rotor.clockwise else torque) for rotor in self.rotors]
        return np.array(rows, float).T


class VehicleRandomisationConfig(Settings):
    """Each UAV's parameter is multiplied by a uniform draw within 1 +- the value, unknown to its controller."""

    mass: Variation = 0
    """Of `mass_kg`."""
    inertia: Variation = 0
    """Of `inertia_kgm2`."""
    arm: Variation = 0
    """Of the rotors' distance from the centre of mass."""
    thrust: Variation = 0
    """Of `max_thrust_n` and `min_thrust_n`."""
    thrust_expo: Variation = 0
    """Of `thrust_expo`."""
    torque: Variation = 0
    """Of `torque_per_thrust_m`."""
    motor_lag: Variation = 0
    """Of `motor_lag_s`."""
    drag: Variation = 0
    """Of `linear_drag` and `quadratic_drag`."""
    acceleration: Variation = 0
    """Of the velocity loop's limits on tilt, acceleration and jerk."""
    velocity_gain: Variation = 0
    """Of the controller's `velocity_gain` and `velocity_integral_gain`."""
    attitude_gain: Variation = 0
    """Of the controller's `attitude_gain`."""
    rate_gain: Variation = 0
    """Of the controller's `rate_gain`."""
    autopilot: float = Field(0, ge=0, le=1)
    """The fraction of UAVs whose `simple_flight` controller is replaced by a `cascade`, with gains and limits
    between those of the presets `arducopter` and `generic`."""
    action_delay_s: Delay = 0
    """A uniform draw of up to this many seconds is added to the vehicle's `action_delay_s`."""
    sensor_delay_s: Delay = 0
    """A uniform draw of up to this many seconds is added to the vehicle's `sensor_delay_s`."""

    def draw_variation(self, uav_count: int, rng: np.random.Generator) -> FloatArray:
        """Return (uav_count, fields): a factor for each field in order, but seconds to add for the two delays.

        For `autopilot` it holds NaN, or for a replaced controller a number from 0 for the slowest to 1 for the fastest.
        """
        limits, uniform = np.array(list(vars(self).values())), rng.random((uav_count, len(vars(self))))
        variation = 1 + limits * (2 * uniform - 1)
        variation[:, -2:] = limits[-2:] * uniform[:, -2:]
        variation[:, -3] = np.where(uniform[:, -3] < self.autopilot, uniform[:, -3] / (self.autopilot or 1), np.nan)
        return variation


def load_vehicle(name: str | Path, base_directory: Path = Path()) -> VehicleConfig:
    """Read a vehicle from a path, relative to `base_directory`, or by the name of a preset."""
    path = locate_yaml_file(name, PRESET_DIRECTORY, "vehicle", base_directory)
    return _load_preset(path) if path.parent == PRESET_DIRECTORY else _load_file(path)


def _load_file(path: Path) -> VehicleConfig:
    try:
        data = _merge_base({"name": path.stem} | read_mapping(path))
    except ValueError as error:
        raise SkysweepError(f"{path}: {error}") from None
    return validate(VehicleConfig, data, str(path))


_load_preset = functools.cache(_load_file)


def _merge_base(data: Mapping[str, Any]) -> dict[str, Any]:
    """Fill the keys that `data` lacks from the preset that its `base` names."""
    data = dict(data)
    if (name := data.pop("base", None)) is None:
        return data
    presets = sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))
    if name not in presets:
        raise ValueError(f"base: expected one of {', '.join(presets)}, got {name!r}")
    base = _load_preset(PRESET_DIRECTORY / f"{name}.yaml").model_dump()
    if isinstance(controller := data.get("controller") or {}, Mapping):
        data["controller"] = base["controller"] | dict(controller)
    return base | data


def _resolve_vehicle(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _merge_base(value)
    try:
        return load_vehicle(value) if isinstance(value, str | Path) else value
    except SkysweepError as error:
        raise ValueError(str(error)) from None


VehicleField = Annotated[
    VehicleConfig, BeforeValidator(_resolve_vehicle, json_schema_input_type=str | VehicleConfig | dict[str, Any])
]
"""A config field that takes a preset's name, a path or a mapping, and holds the vehicle as data."""
