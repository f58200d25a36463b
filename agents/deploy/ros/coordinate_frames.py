"""Conversions to and from the frames of ROS: east, north, up (ENU) and the body's forward, left, up (FLU)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....core.arrays import FloatArray
from ....envs.config.control_mode import ControlMode
from ....envs.readings import ATTITUDE, BODY_RATES, SPECIFIC_FORCE, VELOCITY
from ....envs.simulators.airsim.protocol.poses import make_quaternion, to_euler_angles, to_rotation_matrix

_XYZW = ("x_val", "y_val", "z_val", "w_val")
_FRD_TO_FLU = np.array([1.0, -1.0, -1.0])  # forward, right and down to forward, left and up, and back


def swap_north_east(vector: FloatArray) -> FloatArray:
    """Convert north, east and up to ENU, or the reverse."""
    return np.asarray(vector, float)[..., [1, 0, 2]]


def _convert_attitude(roll: float, pitch: float, yaw: float) -> tuple[float, float, float]:
    """Convert Euler angles in either direction. ROS's pitch is positive nose down, its yaw anticlockwise from east."""
    return roll, -pitch, math.remainder(math.pi / 2 - yaw, math.tau)


def make_orientation(attitude: Iterable[float]) -> FloatArray:
    """Return ROS's quaternion, as x, y, z and w, for a roll, pitch and yaw."""
    components = make_quaternion(*_convert_attitude(*attitude))
    return np.array([components[name] for name in _XYZW])


def read_attitude(orientation: FloatArray) -> FloatArray:
    """The inverse of `make_orientation`. An all-zero quaternion gives NaN."""
    return np.array(_convert_attitude(*to_euler_angles(_to_matrix(orientation))))


def convert_setpoint(mode: ControlMode, setpoint: FloatArray) -> FloatArray:
    """Convert an attitude or body rate setpoint between FRD and FLU signs. Motor commands are unchanged."""
    return setpoint if mode == ControlMode.MOTOR else setpoint * (*_FRD_TO_FLU, 1)


def _to_matrix(orientation: FloatArray) -> FloatArray:
    unit = orientation / (np.linalg.norm(orientation) or np.nan)
    return to_rotation_matrix(dict(zip(_XYZW, unit.tolist(), strict=True)))


@dataclass(frozen=True)
class RosMotion:
    """A row of `Reading.motion` in ROS's conventions. The vectors are in the body frame."""

    orientation: FloatArray  # x, y, z and w
    velocity: FloatArray
    rates: FloatArray
    acceleration: FloatArray  # specific force

    @classmethod
    def from_motion(cls, motion: FloatArray) -> Self:
        velocity, attitude, rates, specific_force = (
            motion[column : column + 3] for column in (VELOCITY, ATTITUDE, BODY_RATES, SPECIFIC_FORCE)
        )
        orientation = make_orientation(attitude)
        body_velocity = swap_north_east(velocity) @ _to_matrix(orientation)
        return cls(orientation, body_velocity, rates * _FRD_TO_FLU, specific_force * _FRD_TO_FLU)

    def to_motion(self) -> FloatArray:
        """Return a row of `Reading.motion`. An all-zero `orientation` gives NaN."""
        velocity = swap_north_east(_to_matrix(self.orientation) @ self.velocity)
        attitude = read_attitude(self.orientation)
        return np.concatenate([velocity, attitude, self.rates * _FRD_TO_FLU, self.acceleration * _FRD_TO_FLU])
