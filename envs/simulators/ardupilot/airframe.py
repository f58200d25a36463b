"""The ArduCopter frame and parameters that match a vehicle."""

import math
from dataclasses import dataclass

from ....core.errors import SkysweepError
from ...config.vehicle_config import VehicleConfig, load_vehicle
from ...scene.scenario import Scenario

_SPIN_MIN, _SPIN_MAX = 0.15, 0.95  # ArduCopter's default range of motor commands in flight
_MAX_BEARING_ERROR_DEG = 20
# By FRAME_CLASS and FRAME_TYPE: each output's bearing in degrees, and the outputs whose rotors turn clockwise.
_FRAMES = {
    (1, 1): ((45, -135, -45, 135), {2, 3}),
    (1, 3): ((45, -135, -45, 135), {0, 1}),
    (1, 0): ((90, -90, 0, 180), {2, 3}),
    (2, 1): ((90, -90, -30, 150, 30, -150), {0, 2, 5}),
    (2, 0): ((0, 180, -120, 60, -60, 120), {0, 2, 5}),
    (3, 1): ((22.5, -157.5, 67.5, 157.5, -22.5, -112.5, -67.5, 112.5), {0, 1, 6, 7}),
    (3, 0): ((0, 180, 45, 135, -45, -135, -90, 90), {0, 1, 6, 7}),
}


@dataclass(frozen=True)
class Airframe:
    vehicle: VehicleConfig
    outputs: tuple[int, ...]  # for each of `vehicle.rotors`, the index of the servo output that drives it
    parameters: dict[str, float]


def match_airframes(scenario: Scenario) -> list[Airframe]:
    """Return each UAV's airframe."""
    return [match_airframe(group.scenario.vehicle) for group in scenario.agent_groups for _ in range(group.count)]


def match_airframe(vehicle: VehicleConfig) -> Airframe:
    """A vehicle that models AirSim's firmware is replaced by the `arducopter` preset, at the same radius."""
    if vehicle.controller.kind != "cascade":
        vehicle = load_vehicle("arducopter").model_copy(update={"radius_m": vehicle.radius_m})
    vehicle = vehicle.model_copy(update={"action_delay_s": 0.0, "sensor_delay_s": 0.0})  # the autopilot has its own
    for (frame_class, frame_type), (bearings, clockwise) in _FRAMES.items():
        outputs = tuple(
            output
            for rotor in vehicle.rotors
            for output, bearing in enumerate(bearings)
            if (output in clockwise) == rotor.clockwise and _is_at_bearing(rotor.at, bearing)
        )
        if sorted(outputs) == list(range(len(vehicle.rotors))) and len(outputs) == len(bearings):
            return Airframe(vehicle, outputs, _make_parameters(vehicle, frame_class, frame_type))
    raise SkysweepError(
        f"scenario.vehicle: the {len(vehicle.rotors)} rotors of {vehicle.name!r} match no ArduCopter frame; expected "
        "a quadrotor, hexarotor or octorotor in an X or a plus"
    )


def _is_at_bearing(position: tuple[float, float], bearing_deg: float) -> bool:
    error_deg = math.remainder(math.degrees(math.atan2(position[1], position[0])) - bearing_deg, 360)
    return abs(error_deg) < _MAX_BEARING_ERROR_DEG


def _make_parameters(vehicle: VehicleConfig, frame_class: int, frame_type: int) -> dict[str, float]:
    """Describe the airframe, and leave every gain at its default."""
    expo, hover = vehicle.thrust_expo, (vehicle.hover_command - _SPIN_MIN) / (_SPIN_MAX - _SPIN_MIN)
    return {
        "FRAME_CLASS": frame_class,
        "FRAME_TYPE": frame_type,
        "MOT_THST_EXPO": expo,
        "MOT_THST_HOVER": hover * (1 - expo + expo * hover),
    }
