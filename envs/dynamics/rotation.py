"""Scalar vector and rotation functions for kernels. Rotations map forward, right, down to north, east, down."""

import math

from ...core.angles import wrap_angle
from ...core.jit import inlined
from ..geometry.vectors import add_scaled, dot

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]  # w first
Axes = tuple[Vector, Vector, Vector]  # the body's forward, right and down axes, in the world frame


@inlined
def clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@inlined
def rotate_to_body(axes: Axes, vector: Vector) -> Vector:
    return dot(axes[0], vector), dot(axes[1], vector), dot(axes[2], vector)


@inlined
def rotate_to_world(axes: Axes, vector: Vector) -> Vector:
    forward = (axes[0][0] * vector[0], axes[0][1] * vector[0], axes[0][2] * vector[0])
    return add_scaled(add_scaled(forward, axes[1], vector[1]), axes[2], vector[2])


@inlined
def compute_axes(attitude: Quaternion) -> Axes:
    w, x, y, z = attitude
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )


@inlined
def integrate_attitude(attitude: Quaternion, rates: Vector, step_s: float) -> Quaternion:
    """Rotate by constant body `rates` for `step_s`, with the exponential map's series to fifth order."""
    half_s = step_s / 2
    square = dot(rates, rates) * half_s * half_s
    cosine = 1 + square * (-1 / 2 + square * (1 / 24))
    scale = half_s * (1 + square * (-1 / 6 + square * (1 / 120)))
    (w, x, y, z), (p, q, r) = attitude, rates
    return (
        w * cosine - scale * (x * p + y * q + z * r),
        x * cosine + scale * (w * p + y * r - z * q),
        y * cosine + scale * (w * q + z * p - x * r),
        z * cosine + scale * (w * r + x * q - y * p),
    )


@inlined
def convert_to_quaternion(roll: float, pitch: float, yaw: float) -> Quaternion:
    sr, cr, sp, cp = math.sin(roll / 2), math.cos(roll / 2), math.sin(pitch / 2), math.cos(pitch / 2)
    sy, cy = math.sin(yaw / 2), math.cos(yaw / 2)
    w, x = cr * cp * cy + sr * sp * sy, sr * cp * cy - cr * sp * sy
    return w, x, cr * sp * cy + sr * cp * sy, cr * cp * sy - sr * sp * cy


@inlined
def convert_to_euler(attitude: Quaternion) -> Vector:
    """Return roll, pitch and yaw. Working from their half sum and half difference loses nothing at gimbal lock."""
    w, x, y, z = attitude
    half_sum, half_difference = math.atan2(z + x, w - y), math.atan2(z - x, w + y)
    nose_up, nose_down = math.sqrt((w + y) ** 2 + (z - x) ** 2), math.sqrt((w - y) ** 2 + (z + x) ** 2)
    pitch = 2 * math.atan2(nose_up - nose_down, nose_up + nose_down)
    return wrap_angle(half_sum - half_difference), pitch, wrap_angle(half_sum + half_difference)


@inlined
def approximate_atan2(sine: float, cosine: float) -> float:
    """Within 2e-5 radians, and several times faster than `math.atan2` (Abramowitz and Stegun, 4.4.47)."""
    if abs(sine) >= cosine:
        return math.atan2(sine, cosine)
    ratio = sine / cosine
    square = ratio * ratio
    tail = 0.180141 + square * (-0.085133 + square * 0.0208351)
    return ratio * (0.999866 - 0.3302995 * square + square * square * tail)
