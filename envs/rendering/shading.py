"""The colour of one pixel, for the ground, the sky and solids. Per-pixel code is branch-free float32 or uint32."""

import math
from typing import Any

import numpy as np

from ...core.arrays import FloatArray
from ...core.jit import inlined, subroutine, unmanaged
from ..geometry.primitives import BOX, COLOUR, SPHERE
from ..geometry.vectors import (
    Axes,
    Vector,
    add_scaled,
    dot,
    get_vector,
    multiply_elements,
    scale_vector,
    select_max,
    select_min,
    to_float32,
    to_local,
)
from ..layouts.layout import Appearance
from .depth import MIN_DEPTH_M
from .projection import get_inverse_half_size

f32, u32 = np.float32, np.uint32
_SEED, _PATCH_SIZE, _GROUND, _SKY, BRIGHTNESS, _SUN_AZIMUTH, _GROUND_CONTRAST = 0, 1, 2, 5, 8, 9, 10
_GLOW, _CLOUD_CONTRAST, _WALL_CONTRAST, _SEED_HIGH, LOOK_COLUMNS = 11, 12, 13, 14, 15

AMBIENT = 0.55  # the fraction of full light that reaches a surface which faces away from the sun
GREY = (0.299, 0.587, 0.114)
SUN_ELEVATION = math.radians(40)
HAZE_M = 120.0  # the depth at which the ground's contrast is halved; distant patches would otherwise alias
SKY_FADE = 0.3  # how much darker the sky is overhead than at the horizon
_WALL_PATCH_M, _CLOUD_RADIANS = (1.0, 12.0), (0.08, 0.7)  # minimum and maximum sizes

Background = tuple[Vector, Vector, Any, Any, Any]  # ground and sky colours, patches per metre, contrast and seed
Material = tuple[Vector, Vector, Vector]  # a solid's colour, its inverse half size, and the sun in its local frame
# Patches per unit horizontally and vertically, the warp of their edges, the fraction of the contrast that is in sharp
# steps instead of smooth waves, and the contrast.
Pattern = tuple[Any, Any, Any, Any, Any]
Patterns = tuple[Pattern, Pattern, Vector, Any, Any]  # walls, clouds, the sky's glow as a vector, an offset, the seed


def pack_appearance(look: Appearance) -> FloatArray:
    """Return `look` as LOOK_COLUMNS numbers. The seed is split in two, because float32 holds only 24 bits."""
    seed_high, seed_low = divmod(look.texture_seed % 2**32, 2**16)
    light = look.brightness, look.sun_azimuth_deg
    contrasts = look.ground_contrast, look.sky_glow, look.cloud_contrast, look.wall_contrast
    return np.array([seed_low, look.patch_size, *look.ground, *look.sky, *light, *contrasts, seed_high], float)


@unmanaged
def _get_seed(look: FloatArray) -> Any:
    return u32(int(look[_SEED_HIGH]) << 16 | int(look[_SEED]))


@unmanaged
def get_sun_direction(look: FloatArray) -> Vector:
    azimuth, horizontal = look[_SUN_AZIMUTH] * (math.pi / 180), math.cos(SUN_ELEVATION)
    return horizontal * math.cos(azimuth), horizontal * math.sin(azimuth), math.sin(SUN_ELEVATION)


@unmanaged
def hash_patch(north: Any, east: Any, seed: Any) -> Any:
    """Return the shade, in 0..1, of the patch with these integer coordinates."""
    mixed = u32(u32(u32(north) * u32(0x9E3779B1)) ^ u32(u32(east) * u32(0x85EBCA77)) ^ u32(u32(seed) * u32(0x27D4EB2F)))
    mixed = u32(u32(mixed ^ u32(mixed >> u32(15))) * u32(0x2C1B3C6D))
    mixed = u32(u32(mixed ^ u32(mixed >> u32(13))) * u32(0x297A2D39))
    return f32(np.int32(mixed >> u32(24))) * f32(1 / 255)


@unmanaged
def make_background(look: FloatArray) -> Background:
    ground = scale_vector((look[_GROUND], look[_GROUND + 1], look[_GROUND + 2]), look[BRIGHTNESS])
    sky = scale_vector((look[_SKY], look[_SKY + 1], look[_SKY + 2]), look[BRIGHTNESS])
    return to_float32(ground), to_float32(sky), f32(1 / look[_PATCH_SIZE]), f32(look[_GROUND_CONTRAST]), _get_seed(look)


@inlined
def shade_background(background: Background, eye: Vector, ray: Vector) -> tuple[Any, Vector]:
    """Return the depth and the colour of the ground or the sky along `ray`."""
    ground, sky, patches_per_m, contrast, seed = background
    depth, is_ground = select_max(eye[2], f32(MIN_DEPTH_M)) / select_max(-ray[2], f32(1e-5)), ray[2] < f32(0)
    north, east, _ = scale_vector(add_scaled(eye, ray, depth), patches_per_m)
    patch = (hash_patch(np.int32(np.floor(north)), np.int32(np.floor(east)), seed) - f32(0.5)) * contrast
    haze = f32(1) + depth * depth * f32(1 / HAZE_M**2)
    shade = f32(1) + (patch if is_ground else -f32(SKY_FADE) * ray[2]) / (haze if is_ground else f32(1) + ray[2])
    return depth if is_ground else f32(math.inf), scale_vector(ground if is_ground else sky, shade)


@unmanaged
def make_material(solids: FloatArray, row: int, axes: Axes, look: FloatArray, sun: Vector) -> Material:
    colour = scale_vector(get_vector(solids, row, COLOUR), look[BRIGHTNESS])
    return to_float32(colour), to_float32(get_inverse_half_size(solids, row)), to_float32(to_local(sun, axes))


@inlined
def compute_lighting(shape: int, point: Vector, material: Material) -> Any:
    """Return the fraction of full light at a `point` on a shape's surface, in its unit space."""
    (x, y, z), zero = point, f32(0)
    if shape != SPHERE:
        if shape == BOX:
            on_cap, on_front = abs(z) > select_max(abs(x), abs(y)), abs(x) > abs(y)
            x, y = x if on_front else zero, zero if on_front else y
        else:
            on_cap = z * z > x * x + y * y
        x, y, z = zero if on_cap else x, zero if on_cap else y, z if on_cap else zero
    normal = multiply_elements((x, y, z), material[1])
    return f32(AMBIENT) + f32(1 - AMBIENT) * select_max(dot(normal, material[2]), zero) / np.sqrt(dot(normal, normal))


@subroutine
def _make_pattern(seed: Any, kind: int, sizes: tuple[float, float], contrast: float) -> Pattern:
    size, stretch = hash_patch(kind, 0, seed), hash_patch(kind, 1, seed)
    frequency = 1 / (sizes[0] * (sizes[1] / sizes[0]) ** size)
    warp, sharpness = max(3 * hash_patch(kind, 2, seed) - 1, 0.0), hash_patch(kind, 3, seed)
    return f32(frequency), f32(frequency * 2 ** (3 * stretch - 1)), f32(warp), f32(sharpness), f32(contrast)


@unmanaged
def has_patterns(look: FloatArray) -> bool:
    return look[_GLOW] != 0 or look[_CLOUD_CONTRAST] != 0 or look[_WALL_CONTRAST] != 0


@unmanaged
def make_patterns(look: FloatArray, sun: Vector) -> Patterns:
    seed, glow = _get_seed(look), scale_vector((sun[0], sun[1], 0.0), look[_GLOW] / math.cos(SUN_ELEVATION))
    walls = _make_pattern(seed, -1000, _WALL_PATCH_M, look[_WALL_CONTRAST])
    clouds = _make_pattern(seed, -2000, _CLOUD_RADIANS, look[_CLOUD_CONTRAST])
    return walls, clouds, to_float32(glow), f32(0.37) + f32(40) * hash_patch(-3000, 0, seed), seed


@inlined
def _sample_triangle_wave(phase: Any) -> Any:
    return f32(4) * abs(phase - np.floor(phase) - f32(0.5)) - f32(1)


@inlined
def _sample_noise(x: Any, y: Any, z: Any, warp: Any, sharpness: Any, seed: Any) -> Any:
    """Return a shade in -0.5..0.5 for a point whose coordinates are in patches."""
    x, y, z = (
        x + warp * _sample_triangle_wave(f32(0.19) * y + f32(0.11) * z),
        y + warp * _sample_triangle_wave(f32(0.17) * z + f32(0.13) * x),
        z + warp * _sample_triangle_wave(f32(0.15) * x + f32(0.21) * y),
    )
    step = hash_patch(np.int32(np.floor(x)), np.int32(np.floor(y)), seed + u32(np.int32(np.floor(z)))) - f32(0.5)
    coarse = _sample_triangle_wave(f32(0.23) * x + f32(0.14) * z) * _sample_triangle_wave(f32(0.27) * y - f32(0.12) * z)
    smooth = f32(0.35) * coarse + f32(0.15) * _sample_triangle_wave(f32(0.53) * x - f32(0.47) * y + f32(0.61) * z)
    return smooth + sharpness * (step - smooth)


@inlined
def compute_pattern_gain(patterns: Patterns, eye: Vector, ray: Vector, depth: Any) -> Any:
    """Return the factor on the colour of the sky, or of a solid at `depth`. Each pattern is fixed in the world."""
    walls, clouds, glow, offset, seed = patterns
    is_sky, direction = depth == f32(math.inf), scale_vector(ray, f32(1) / np.sqrt(dot(ray, ray)))
    is_wall = depth * select_max(-ray[2], f32(1e-5)) < f32(0.9999) * select_max(eye[2], f32(MIN_DEPTH_M))
    horizontal, vertical, warp, sharpness, contrast = clouds if is_sky else walls
    x, y, z = direction if is_sky else add_scaled(eye, ray, depth)
    noise = _sample_noise(
        offset + horizontal * x, offset + horizontal * y, offset + vertical * z, warp, sharpness, seed
    )
    gain = f32(1) + noise * (contrast if is_sky | is_wall else f32(0))
    return gain * (f32(1) + (dot(direction, glow) if is_sky else f32(0)))


@inlined
def to_byte(value: Any) -> Any:
    return np.uint8(np.int32(select_max(select_min(value, f32(255)), f32(0)) + f32(0.5)))


@inlined
def to_grey_byte(colour: Vector) -> Any:
    return to_byte(dot(to_float32(GREY), colour))
