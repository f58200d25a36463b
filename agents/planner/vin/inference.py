"""The network's forward pass as Numba kernels, so that inference does not need torch."""

import numpy as np

from ....core.arrays import BoolArray, FloatArray, IntArray
from ....core.jit import inlined, kernel
from ....envs.maps.grid import Cell
from .weights import INPUT_SCALE, Weights


def run_network(
    weights: Weights, blocked: BoolArray, goal: Cell, max_iterations: int = 256
) -> tuple[IntArray, FloatArray]:
    """Return the move (an index into `MOVES`) and the value of each cell of a small map with a blocked border.

    The moves of cells more than `max_iterations` from `goal` are not meaningful.
    """
    tensors = weights.tensors
    layers = (tensors["reward"], tensors["reward_bias"], tensors["q"], tensors["transition"], tensors["head"])
    return _run_network(blocked, goal, *layers, min(max_iterations, weights.iterations))


@inlined
def _add_convolution(taps: FloatArray, plane: FloatArray, stride: int, total: FloatArray) -> None:
    """Add a 3x3 convolution to `total`. `plane` is flattened and zero-padded, and starts one row and cell earlier."""
    above, level, below = plane, plane[stride:], plane[2 * stride :]
    t0, t1, t2, t3, t4, t5, t6, t7, t8 = taps[0], taps[1], taps[2], taps[3], taps[4], taps[5], taps[6], taps[7], taps[8]
    for index in range(len(total)):
        total[index] += (
            (t0 * above[index] + t1 * above[index + 1] + t2 * above[index + 2])
            + (t3 * level[index] + t4 * level[index + 1] + t5 * level[index + 2])
            + (t6 * below[index] + t7 * below[index + 1] + t8 * below[index + 2])
        )


@kernel
def _run_network(
    blocked: BoolArray,
    goal: Cell,
    reward_taps: FloatArray,
    reward_bias: FloatArray,
    q_taps: FloatArray,
    transition: FloatArray,
    head: FloatArray,
    iterations: int,
) -> tuple[IntArray, FloatArray]:
    height, width = blocked.shape
    stride = width + 1
    first, cells = stride + 1, -(-height * stride // 32) * 32  # a multiple of the SIMD width
    planes = np.zeros((3 + len(reward_taps), cells + 2 * first), np.float32)  # obstacles, goal, value, rewards
    inside, best = np.zeros(cells, np.float32), np.zeros(cells, np.float32)
    gain, q = np.zeros((len(q_taps), cells), np.float32), np.zeros((len(q_taps), cells), np.float32)
    for y in range(height):
        for x in range(width):
            inside[y * stride + x], planes[0, first + y * stride + x] = 1, INPUT_SCALE * blocked[y, x]
    planes[1, first + goal[1] * stride + goal[0]] = INPUT_SCALE
    for channel in range(len(reward_taps)):
        reward = planes[3 + channel, first : first + cells]
        for source in range(2):
            _add_convolution(reward_taps[channel, source], planes[source], stride, reward)
        for index in range(cells):
            reward[index] = (reward[index] + reward_bias[channel]) * inside[index]
        for action in range(len(gain)):
            _add_convolution(q_taps[action, channel], planes[3 + channel], stride, gain[action])
    value = planes[2, first : first + cells]
    for _ in range(iterations + 1):  # the first starts from a value of zero
        for action in range(len(gain)):
            row, base = q[action], gain[action]
            for index in range(cells):
                row[index] = base[index]
            _add_convolution(transition[action], planes[2], stride, row)
            for index in range(cells):
                best[index] = row[index] if action == 0 or row[index] > best[index] else best[index]
        for index in range(cells):
            value[index] = best[index] * inside[index]
    return _choose_moves(q, head, value, height, width)


@kernel
def _choose_moves(
    q: FloatArray, head: FloatArray, value: FloatArray, height: int, width: int
) -> tuple[IntArray, FloatArray]:
    scores = np.zeros((8, q.shape[1]), np.float32)
    for move in range(8):
        for action in range(len(q)):
            weight, score, row = head[move, action], scores[move], q[action]
            for index in range(len(row)):
                score[index] += weight * row[index]
    moves, values = np.empty((height, width), np.int64), np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            index, chosen = y * (width + 1) + x, 0
            for move in range(1, 8):
                chosen = move if scores[move, index] > scores[chosen, index] else chosen
            moves[y, x], values[y, x] = chosen, value[index]
    return moves, values
