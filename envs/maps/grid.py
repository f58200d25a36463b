"""Grid conventions: a map is `blocked[y, x]`, a cell is (x, y), and diagonal moves may not cut corners."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.arrays import BoolArray, IntArray
from ...core.errors import SkysweepError
from ...core.jit import kernel

Cell = tuple[int, int]
MOVES: tuple[Cell, ...] = ((0, -1), (1, 0), (0, 1), (-1, 0), (1, -1), (1, 1), (-1, 1), (-1, -1))
MOVE_LENGTHS = tuple(math.hypot(*move) for move in MOVES)


@dataclass(frozen=True)
class Route:
    start: Cell
    goal: Cell
    optimal: float | None = None  # the length of the shortest path, where it is known

    def check_inside(self, blocked: BoolArray, source: str = "") -> None:
        height, width = blocked.shape
        for name, (x, y) in (("start", self.start), ("goal", self.goal)):
            if not (0 <= x < width and 0 <= y < height):
                limits = f"x runs from 0 to {width - 1} and y from 0 to {height - 1}"
                raise SkysweepError(f"{source}the {name} {x},{y} is off the map; {limits}")


@kernel
def can_move(blocked: BoolArray, x: int, y: int, dx: int, dy: int) -> bool:
    height, width = blocked.shape
    if not (0 <= x + dx < width and 0 <= y + dy < height):
        return False
    return not (blocked[y + dy, x + dx] or blocked[y, x + dx] or blocked[y + dy, x])


@kernel
def measure_policy_path(blocked: BoolArray, moves: IntArray, start: Cell, goal: Cell) -> float:
    """Return the path length from following `moves` from `start` to `goal`; infinite on a collision or a cycle."""
    (x, y), length = start, 0.0
    while (x, y) != goal:
        move = moves[y, x]
        dx, dy = MOVES[move]
        if length > 2 * blocked.size or not can_move(blocked, x, y, dx, dy):
            return np.inf
        x, y, length = x + dx, y + dy, length + MOVE_LENGTHS[move]
    return length


def measure_path(cells: list[Cell]) -> float:
    return sum(map(math.dist, cells, cells[1:], strict=False))


def crop_window(blocked: BoolArray, left: int, top: int, side: int) -> BoolArray:
    """Return a square window with a blocked border, so that (left, top) is at [1, 1]. Off-map cells are blocked."""
    window = np.ones((side + 2, side + 2), bool)
    x, y = max(left, 0), max(top, 0)
    part = blocked[y : top + side, x : left + side]
    window[y - top + 1 :, x - left + 1 :][: part.shape[0], : part.shape[1]] = part
    return window


def find_free_cells_near(blocked: BoolArray, cell: Cell, radius: int) -> list[Cell]:
    """Return the free cells within `radius` columns and rows of `cell`, sorted by distance."""
    left, top = max(cell[0] - radius, 0), max(cell[1] - radius, 0)
    ys, xs = np.nonzero(~blocked[top : cell[1] + radius + 1, left : cell[0] + radius + 1])
    return sorted(zip((xs + left).tolist(), (ys + top).tolist(), strict=True), key=lambda free: math.dist(free, cell))
