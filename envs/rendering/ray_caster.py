"""The CPU renderer: a ray caster that works on 8x8 tiles, and tests only the solids that overlap each.

A tile stays in the L1 cache, and each pass over it is a branch-free loop that compiles to vector instructions. Level
and tilted cameras therefore share one code path. Keep those loops in float32 and uint32.
"""

from typing import Any

import numpy as np

from ...core.arrays import ByteArray, FloatArray
from ...core.jit import inlined, kernel, unmanaged
from ..geometry.primitives import BOX, CYLINDER, SHAPE, SPHERE
from ..geometry.vectors import Vector, add_scaled, get_axes, to_float32
from .depth import get_entry_depth
from .projection import View, compute_extent, get_ray, to_float32_view, to_unit_space
from .shading import (
    Background,
    Material,
    Patterns,
    compute_lighting,
    compute_pattern_gain,
    get_sun_direction,
    has_patterns,
    make_background,
    make_material,
    make_patterns,
    shade_background,
    to_byte,
    to_grey_byte,
)

f32 = np.float32
_SIDE = 8
_PIXELS = _SIDE * _SIDE
_DEPTH, _RED, _GREEN, _BLUE, _TILE_SIZE = (plane * _PIXELS for plane in range(5))  # a tile's planes, in one array

TileGrid = tuple[Any, Any, Any]  # the x and y of a tile's first pixel, and the size of a pixel


def allocate_frames(batch: tuple[int, ...], width: int, height: int, channels: int) -> ByteArray:
    """Allocate frames that are padded to complete tiles. A picture is the top left `height` by `width` of its frame."""
    return np.zeros((*batch, -(-height // _SIDE) * _SIDE, -(-width // _SIDE) * _SIDE, channels), np.uint8)


@inlined
def _get_pixel_ray(view: View, grid: TileGrid, pixel: int) -> Vector:
    left, top, size = grid
    return get_ray(view, left + size * f32(np.int32(pixel % _SIDE)), top + size * f32(np.int32(pixel // _SIDE)))


@unmanaged
def _draw_background(tile: FloatArray, grid: TileGrid, view: View, background: Background) -> None:
    for i in range(_PIXELS):
        depth, colour = shade_background(background, view[0], _get_pixel_ray(view, grid, i))
        tile[_DEPTH + i], tile[_RED + i], tile[_GREEN + i], tile[_BLUE + i] = depth, colour[0], colour[1], colour[2]


@unmanaged
def _draw_patterns(tile: FloatArray, grid: TileGrid, view: View, patterns: Patterns) -> None:
    for i in range(_PIXELS):
        gain = compute_pattern_gain(patterns, view[0], _get_pixel_ray(view, grid, i), tile[_DEPTH + i])
        tile[_RED + i] *= gain
        tile[_GREEN + i] *= gain
        tile[_BLUE + i] *= gain


@unmanaged
def _draw_shape(tile: FloatArray, grid: TileGrid, shape: int, unit_view: View, material: Material) -> None:
    eye, colour = unit_view[0], material[0]
    for i in range(_PIXELS):
        ray = _get_pixel_ray(unit_view, grid, i)
        depth = get_entry_depth(shape, eye, ray)
        lighting, is_nearest = compute_lighting(shape, add_scaled(eye, ray, depth), material), depth < tile[_DEPTH + i]
        # Selecting between the new and the old value would compile to masked stores, which are slow on some CPUs.
        new_weight, old_weight = lighting if is_nearest else f32(0), f32(not is_nearest)
        tile[_DEPTH + i] = min(depth, tile[_DEPTH + i])
        tile[_RED + i] = new_weight * colour[0] + old_weight * tile[_RED + i]
        tile[_GREEN + i] = new_weight * colour[1] + old_weight * tile[_GREEN + i]
        tile[_BLUE + i] = new_weight * colour[2] + old_weight * tile[_BLUE + i]


@unmanaged
def _draw_solid(tile: FloatArray, grid: TileGrid, shape: int, unit_view: View, material: Material) -> None:
    """A constant shape in each call gives each shape its own loop."""
    if shape == BOX:
        _draw_shape(tile, grid, BOX, unit_view, material)
    elif shape == SPHERE:
        _draw_shape(tile, grid, SPHERE, unit_view, material)
    else:
        _draw_shape(tile, grid, CYLINDER, unit_view, material)


@unmanaged
def _store_tile(
    tile: FloatArray, packed: ByteArray, words: tuple[Any, Any], first_pixel: int, stride: int, channels: int
) -> None:
    """Convert a tile to bytes in `packed`, and copy those to the frame. `words` are uint64 views of those two."""
    if channels == 1:
        for i in range(_PIXELS):
            packed[i] = to_grey_byte((tile[_RED + i], tile[_GREEN + i], tile[_BLUE + i]))
    else:
        for i in range(_PIXELS):
            red, green, blue = tile[_RED + i], tile[_GREEN + i], tile[_BLUE + i]
            packed[3 * i], packed[3 * i + 1], packed[3 * i + 2] = to_byte(red), to_byte(green), to_byte(blue)
    for word in range(channels):
        for line in range(_SIDE):
            index = np.uint64((first_pixel + line * stride) * channels // _SIDE + word)
            words[1][index] = words[0][np.uint64(line * channels + word)]


@inlined
def _has_sky(view: View, grid: TileGrid) -> bool:
    corner_change = (max(view[2][2], f32(0)) + max(view[3][2], f32(0))) * grid[2] * (_SIDE - 1)
    return get_ray(view, grid[0], grid[1])[2] + corner_change >= -1e-6


@kernel
def render_image(
    view: View, solids: FloatArray, targets: int, look: FloatArray, width: int, height: int, frame: ByteArray
) -> None:
    """Fill a padded `frame`: grey with one channel, RGB with three. The first `targets` solids get no pattern."""
    _, stride, channels = frame.shape
    pixel_size, sun, is_patterned = 2 / width, get_sun_direction(look), has_patterns(look)
    span, background, patterns = (_SIDE - 1) * pixel_size, make_background(look), make_patterns(look, sun)
    visible, visible_target_count = [], 0
    for row in range(len(solids)):
        extent = compute_extent(view, solids, row, np.inf)
        if extent[0] <= extent[2]:
            axes = get_axes(solids, row)
            unit_view, material = to_unit_space(view, solids, row, axes), make_material(solids, row, axes, look, sun)
            visible.append((extent, int(solids[row, SHAPE]), to_float32_view(unit_view), material))
            visible_target_count += row < targets

    tile, packed, indices = np.empty(_TILE_SIZE, f32), np.empty(3 * _PIXELS, np.uint8), np.empty(len(visible), np.int64)
    words, camera = (packed.view(np.uint64), frame.reshape(-1).view(np.uint64)), to_float32_view(view)
    for y in range(0, height, _SIDE):
        top, count, plain_count = (y + 0.5 - height / 2) * pixel_size, 0, 0
        for index in range(len(visible)):
            extent = visible[index][0]
            if extent[1] <= top + span and extent[3] >= top:
                indices[count] = index
                count += 1
                plain_count += is_patterned and index < visible_target_count
        for x in range(0, width, _SIDE):
            left = (x + 0.5) * pixel_size - 1
            grid = to_float32((left, top, pixel_size))
            _draw_background(tile, grid, camera, background)
            needs_patterns = is_patterned and _has_sky(camera, grid)
            for step in range(plain_count, count + plain_count + 1):  # other solids, then patterns, then targets
                if step == count:
                    if needs_patterns:
                        _draw_patterns(tile, grid, camera, patterns)
                    continue
                extent, shape, tile_view, tile_material = visible[indices[step if step < count else step - count - 1]]
                if extent[0] <= left + span and extent[2] >= left:
                    _draw_solid(tile, grid, shape, tile_view, tile_material)
                    needs_patterns = is_patterned
            _store_tile(tile, packed, words, y * stride + x, stride, channels)
