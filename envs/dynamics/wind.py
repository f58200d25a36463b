"""The air's velocity: an episode's mean wind, gusts that a team shares, and turbulence for each UAV."""

import math

from ...core.arrays import FloatArray
from ...core.jit import inlined, subroutine, unmanaged
from . import columns as col
from .rotation import Vector

_MASK = 2**31 - 1


@inlined
def _hash_integer(value: int) -> int:
    value = ((value ^ (value >> 15)) * 0x2C1B3C6D) & _MASK
    value = ((value ^ (value >> 12)) * 0x297A2D39) & _MASK
    return value ^ (value >> 15)


@inlined
def _draw_uniform(seed: int, stream: int, counter: int) -> float:
    """Return a number in 0..1 that depends only on the arguments, so that no generator state is needed."""
    return _hash_integer((_hash_integer((_hash_integer(seed + 1) + stream) & _MASK) + counter) & _MASK) * (1 / _MASK)


@subroutine
def advance_wind(state: FloatArray, parameters: FloatArray, uav: int, sample: int, period_s: float) -> Vector:
    """Return the wind north, east and down during an episode's `sample`-th period of `period_s`."""
    north, east = _compute_gust(parameters, (sample + 0.5) * period_s)
    if parameters[col.TURBULENCE_SPEED] > 0:
        # A first-order Gauss-Markov process, whose first sample is drawn from its stationary distribution.
        decay = math.exp(-period_s / parameters[col.TURBULENCE_TIME]) if sample else 0.0
        deviation, seed = parameters[col.TURBULENCE_SPEED] * math.sqrt(1 - decay * decay), int(parameters[col.SEED])
        for axis in range(3):
            stream = 3 + 6 * uav + 2 * axis
            radius = math.sqrt(-2 * math.log(max(_draw_uniform(seed, stream, sample), 1e-9)))
            noise = radius * math.cos(2 * math.pi * _draw_uniform(seed, stream + 1, sample))
            state[col.TURBULENCE + axis] = decay * state[col.TURBULENCE + axis] + deviation * noise
    return (
        parameters[col.MEAN_WIND] + north + state[col.TURBULENCE],
        parameters[col.MEAN_WIND + 1] + east + state[col.TURBULENCE + 1],
        -parameters[col.MEAN_WIND + 2] - state[col.TURBULENCE + 2],
    )


@unmanaged
def _compute_gust(parameters: FloatArray, time_s: float) -> tuple[float, float]:
    """Each gust interval holds one horizontal 1 - cosine gust, with a random start, direction and peak."""
    if parameters[col.GUST_SPEED] == 0:
        return 0.0, 0.0
    seed, interval_s, duration_s = (
        int(parameters[col.SEED]),
        parameters[col.GUST_INTERVAL],
        parameters[col.GUST_DURATION],
    )
    index = int(time_s / interval_s)
    start_s = index * interval_s + _draw_uniform(seed, 0, index) * (interval_s - duration_s)
    phase = min(max((time_s - start_s) / duration_s, 0.0), 1.0)
    speed = parameters[col.GUST_SPEED] * (0.5 + 0.5 * _draw_uniform(seed, 1, index)) * math.sin(math.pi * phase) ** 2
    direction = 2 * math.pi * _draw_uniform(seed, 2, index)
    return speed * math.cos(direction), speed * math.sin(direction)
