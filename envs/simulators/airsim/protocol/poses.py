"""AirSim's vectors and rotations. Its axes are north, east and down (NED); ours are north, east and up."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .....core.arrays import FloatArray
from ....geometry.primitives import PITCH, ROLL, YAW

Struct = dict[str, Any]
FLIP = np.array([1.0, 1.0, -1.0])  # converts between the two frames by multiplication
CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))  # of a box, in its half sizes
_GRAVITY = np.array([0, 0, 9.81])


def make_vector(ned: Iterable[float]) -> Struct:
    x, y, z = ned
    return {"x_val": float(x), "y_val": float(y), "z_val": float(z)}


def to_array(struct: Struct) -> FloatArray:
    return np.array([struct["x_val"], struct["y_val"], struct["z_val"]], float)


def make_quaternion(roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0) -> Struct:
    sr, sp, sy = math.sin(roll / 2), math.sin(pitch / 2), math.sin(yaw / 2)
    cr, cp, cy = math.cos(roll / 2), math.cos(pitch / 2), math.cos(yaw / 2)
    return {
        "w_val": cr * cp * cy + sr * sp * sy,
        "x_val": sr * cp * cy - cr * sp * sy,
        "y_val": cr * sp * cy + sr * cp * sy,
        "z_val": cr * cp * sy - sr * sp * cy,
    }


def make_pose(ned: Iterable[float], attitude: Iterable[float] = ()) -> Struct:
    return {"position": make_vector(ned), "orientation": make_quaternion(*attitude)}


def to_rotation_matrix(orientation: Struct) -> FloatArray:
    """Return the rotation matrix from body axes to NED."""
    w, x, y, z = orientation["w_val"], orientation["x_val"], orientation["y_val"], orientation["z_val"]
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def make_rotation_matrix(attitude: Iterable[float]) -> FloatArray:
    """Return the rotation matrix from body axes to NED for a roll, pitch and yaw in radians."""
    return to_rotation_matrix(make_quaternion(*attitude))


def get_solid_attitude(row: FloatArray) -> tuple[float, float, float]:
    """Return the roll, pitch and yaw of a solid's full row."""
    return row[ROLL], row[PITCH], row[YAW]


def rotate_axes(axes: FloatArray, rotation_vector: FloatArray) -> FloatArray:
    """Return `axes` rotated by `rotation_vector`, which is in body axes and radians."""
    angle = math.hypot(*rotation_vector)
    return axes @ to_rotation_matrix(
        {"w_val": math.cos(angle / 2)} | make_vector(rotation_vector * np.sinc(angle / math.tau) / 2)
    )


def compute_specific_force(acceleration: FloatArray, axes: FloatArray) -> FloatArray:
    """Return the accelerometer reading in body `axes` for an `acceleration` in NED."""
    return (acceleration - _GRAVITY) @ axes


def to_euler_angles(matrix: FloatArray) -> tuple[float, float, float]:
    """Return the roll, pitch and yaw of a rotation matrix, in radians."""
    horizontal = math.hypot(matrix[0, 0], matrix[1, 0])
    pitch = math.atan2(-matrix[2, 0], horizontal)
    if horizontal < 1e-6:  # gimbal lock: roll and yaw share one axis
        return 0.0, pitch, math.atan2(-matrix[0, 1], matrix[1, 1])
    return math.atan2(matrix[2, 1], matrix[2, 2]), pitch, math.atan2(matrix[1, 0], matrix[0, 0])
