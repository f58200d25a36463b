"""Random maps to train and test on, with their shortest-path labels."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from ....core.arrays import BoolArray, FloatArray
from ....envs.maps.grid import Cell, Route
from .grid_distances import compute_distances

DISTRICT = 256


@dataclass(frozen=True)
class PlanningProblem:
    blocked: BoolArray
    goal: Cell
    distance: FloatArray  # from every cell to the goal

    def draw_route(self, rng: np.random.Generator) -> Route:
        """Sample a route from a cell, other than the goal, that has a path to the goal."""
        x, y = draw_cell(np.isfinite(self.distance) & (self.distance > 0), rng)
        return Route((x, y), self.goal, float(self.distance[y, x]))


def draw_cell(allowed: BoolArray, rng: np.random.Generator) -> Cell:
    y, x = divmod(int(rng.choice(np.flatnonzero(allowed))), allowed.shape[1])
    return x, y


def sample_problem(blocked: BoolArray, rng: np.random.Generator) -> PlanningProblem:
    """Return a problem on `blocked` whose random goal has at least one free neighbour."""
    free = np.pad(~blocked, 1)
    goal = draw_cell(~blocked & (free[2:, 1:-1] | free[:-2, 1:-1] | free[1:-1, 2:] | free[1:-1, :-2]), rng)
    return PlanningProblem(blocked, goal, compute_distances(blocked, *goal))


def generate_small_map(size: int, rng: np.random.Generator, walls: bool = False) -> BoolArray:
    """Generate a bordered map of up to 50 rectangles (at 16x16) with sides of 1 or 2, plus long `walls` if set."""
    blocked = np.ones((size, size), bool)
    inside = blocked[1:-1, 1:-1]
    while not (~inside[1:] & ~inside[:-1]).any():
        inside[:] = False
        count = rng.integers(1, (25 if walls else 50) * size**2 // 256 + 1)
        for x, y, width, height in rng.integers((0, 0, 1, 1), (size - 2, size - 2, 3, 3), (count, 4)):
            inside[y : y + height, x : x + width] = True
        for _ in range(rng.integers(1, 7) if walls else 0):
            line = (inside if rng.random() < 0.5 else inside.T)[rng.integers(size - 2)]
            first = rng.integers(-size // 2, size // 2)
            line[max(first, 0) : first + size - 2] = True
    return blocked


def generate_city_grid(size: int, rng: np.random.Generator) -> BoolArray:
    """Generate districts of rotated buildings, courtyards, walls and rooms, at a scale independent of `size`."""
    image = Image.new("1", (size, size))
    pen = ImageDraw.Draw(image)
    for top in range(0, size, DISTRICT):
        for left in range(0, size, DISTRICT):
            (_draw_rooms if rng.random() < 0.15 else _draw_buildings)(pen, left, top, rng)
    return np.asarray(image).astype(np.uint8) > 0


def _draw_buildings(pen: ImageDraw.ImageDraw, left: int, top: int, rng: np.random.Generator) -> None:
    feature_size, heading = rng.uniform(8, 40), rng.uniform(0, math.pi)
    for _ in range(int(rng.uniform(0.15, 0.45) * (DISTRICT / feature_size) ** 2)):
        centre = complex(left, top) + complex(*rng.uniform(0, DISTRICT, 2))
        width, height = feature_size * rng.uniform(0.2, 0.8, 2)
        rotation = np.exp(1j * (heading + rng.normal(0, 0.15) + math.pi / 2 * rng.integers(4)))
        corners = centre + rotation * (width * np.array([-1, 1, 1, -1]) + 1j * height * np.array([-1, -1, 1, 1]))
        points = [(corner.real, corner.imag) for corner in corners]
        if rng.random() < 0.25:
            pen.line(points, fill=1, width=max(2, int(feature_size / 6)))
        else:
            pen.polygon(points, fill=1)
    for _ in range(rng.integers(3)):
        ends = rng.uniform(0, DISTRICT, (2, 2)) + np.array([left, top])
        pen.line(ends.ravel().tolist(), fill=1, width=int(rng.integers(2, 10)))


def _draw_rooms(pen: ImageDraw.ImageDraw, left: int, top: int, rng: np.random.Generator) -> None:
    side = int(rng.integers(10, 50))
    for y in range(top + side // 2, top + DISTRICT - side, side):
        for x in range(left + side // 2, left + DISTRICT - side, side):
            for dx, dy in ((1, 0), (0, 1)):
                pen.line((x, y, x + dx * side, y + dy * side), fill=1)
                if rng.random() < 0.8:
                    door = int(rng.integers(1, side - 2))
                    pen.line((x + dx * door, y + dy * door, x + dx * (door + 1), y + dy * (door + 1)), fill=0)
