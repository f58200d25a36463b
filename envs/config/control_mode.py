"""The levels at which a command can enter a vehicle's controller cascade."""

from enum import IntEnum
from typing import Any

from ...core.errors import SkysweepError


class ControlMode(IntEnum):
    """Each mode's setpoint is in metres, seconds and radians. Rates are about the forward, right and down axes.

    Positive roll lowers the right side, and positive pitch raises the nose. A yaw rate of NaN holds the heading.
    `thrust` is the fraction of the rotors' total maximum thrust, in 0..1.
    """

    VELOCITY = 0  # north, east, up, yaw rate
    ATTITUDE = 1  # roll, pitch, yaw rate, thrust
    BODY_RATE = 2  # roll rate, pitch rate, yaw rate, thrust
    MOTOR = 3  # one command in 0..1 for each rotor, in the order of `vehicle.rotors`


def require_control_mode(simulator: Any, mode: ControlMode) -> None:
    """Raise unless `simulator.control_modes` has `mode`. A simulator that declares none takes velocities only."""
    supported_modes = getattr(simulator, "control_modes", (ControlMode.VELOCITY,))
    if mode not in supported_modes:
        names = ", ".join(ControlMode(supported).name.lower() for supported in sorted(supported_modes))
        raise SkysweepError(
            f"scenario.action: {type(simulator).__name__} does not support {mode.name.lower()} commands; "
            f"expected one of {names}, or another simulator"
        )
