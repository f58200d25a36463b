"""Camera noise: uneven exposure and sensor noise for pictures, and multiplicative noise for depth frames."""

import functools
import math
from typing import Any

import numpy as np

from ...core.arrays import Array, Backend, ByteArray, FloatArray, IntArray, get_namespace
from ...core.jit import inlined, kernel
from ...core.launch import GridKernel, make_contiguous

f32 = np.float32
_MAX_ROW_LENGTH, _OFFSET_COUNT = 1 << 12, 1 << 16


@functools.cache
def _get_noise_table(backend: Backend) -> Array:
    """Sampling each pixel's noise would take longer than rendering it, so each row uses a random slice of this."""
    return backend.from_numpy(np.random.default_rng(0).standard_normal(_OFFSET_COUNT + _MAX_ROW_LENGTH, f32))


def add_exposure_noise(frames: Array, exposure: float, noise: float, rng: Any) -> Array:
    """Return uint8 `frames` (..., channels, height, width), each brighter towards a random corner, with noise.

    `noise` is the standard deviation in grey levels.
    """
    xp, (channel_count, height, width) = get_namespace(frames), frames.shape[-3:]
    source = make_contiguous(frames).reshape(-1, channel_count * height, width)
    slopes = (2 * rng.random((len(source), 2), f32) - 1) * exposure
    offsets, result = rng.integers(_OFFSET_COUNT, size=tuple(source.shape[:2])), xp.empty_like(source)
    table = _get_noise_table(Backend.from_array(frames))
    _add_exposure_noise(source.shape, source, height, slopes, table, float(noise), offsets, result)
    return result.reshape(frames.shape)


def add_speckle_noise(frames: Array, relative_std: float, high: float, rng: Any) -> Array:
    """Return float32 `frames` (n, ...) with multiplicative noise, clipped to the range from 0 to `high`."""
    xp, frame_size = get_namespace(frames), math.prod(frames.shape[1:])
    rows = make_contiguous(xp.astype(frames, xp.float32))
    rows = rows.reshape(-1, frame_size if frame_size <= _MAX_ROW_LENGTH else frames.shape[-1])
    table, offsets = _get_noise_table(Backend.from_array(frames)), rng.integers(_OFFSET_COUNT, size=(len(rows),))
    _add_speckle_noise(rows.shape, rows, table, float(relative_std), float(high), offsets)
    return rows.reshape(frames.shape)


@inlined
def _get_row_gain(slope_y: Any, slope_x: Any, y: int, height: int, width: int) -> tuple[Any, Any]:
    """Return the gain at the row's first pixel, and its increase per pixel."""
    return f32(1 + slope_y * (2 * y / height - 1) - slope_x), f32(2 * slope_x / max(width - 1, 1))


@inlined
def _apply_exposure(value: Any, x: int, gain: tuple[Any, Any], noise: Any) -> Any:
    level = f32(value) * (gain[0] + gain[1] * f32(np.int32(x))) + noise + f32(0.5)
    return np.uint8(min(max(np.int32(level), np.int32(0)), np.int32(255)))


@GridKernel
def _add_exposure_noise(
    frame: int,
    row: int,
    x: int,
    source: ByteArray,
    height: int,
    slopes: FloatArray,
    table: FloatArray,
    noise: float,
    offsets: IntArray,
    result: ByteArray,
) -> None:
    gain = _get_row_gain(slopes[frame, 0], slopes[frame, 1], row % height, height, source.shape[2])
    result[frame, row, x] = _apply_exposure(source[frame, row, x], x, gain, f32(noise) * table[offsets[frame, row] + x])


@_add_exposure_noise.override_on_cpu
@kernel
def _add_exposure_noise_by_row(
    source: ByteArray,
    height: int,
    slopes: FloatArray,
    table: FloatArray,
    noise: float,
    offsets: IntArray,
    result: ByteArray,
) -> None:
    for frame, row in np.ndindex(*source.shape[:2]):
        gain = _get_row_gain(slopes[frame, 0], slopes[frame, 1], row % height, height, source.shape[2])
        source_row, result_row, samples = source[frame, row], result[frame, row], table[offsets[frame, row] :]
        for x in range(len(source_row)):
            result_row[x] = _apply_exposure(source_row[x], x, gain, f32(noise) * samples[x])


@inlined
def _apply_speckle(value: Any, sample: Any, relative_std: float, high: float) -> Any:
    return min(max(value * (f32(1) + f32(relative_std) * sample), f32(0)), f32(high))


@GridKernel
def _add_speckle_noise(
    row: int, x: int, rows: FloatArray, table: FloatArray, relative_std: float, high: float, offsets: IntArray
) -> None:
    rows[row, x] = _apply_speckle(rows[row, x], table[offsets[row] + x], relative_std, high)


@_add_speckle_noise.override_on_cpu
@kernel
def _add_speckle_noise_by_row(
    rows: FloatArray, table: FloatArray, relative_std: float, high: float, offsets: IntArray
) -> None:
    for index in range(len(rows)):
        row, samples = rows[index], table[offsets[index] :]
        for x in range(len(row)):
            row[x] = _apply_speckle(row[x], samples[x], relative_std, high)
