"""The paper's four scenes, drawn from a seed. A cell is a square metre, with x to the north and y to the east."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ....core.arrays import BoolArray, FloatArray
from ....envs.config.scene_config import Bounds, TargetConfig, UavConfig
from ....envs.geometry.primitives import BOX, CENTRE, HALF, SHAPE, SPHERE, solid
from ....envs.layouts.layout import Layout
from ....envs.maps.grid import Cell, Route
from ....envs.scene.scenario import Scenario

SIDE = 550
ALTITUDE = 10.0
_CLEARING = 12  # obstacle-free distance around the paper's start and goal
_PAD = ((2.0, 2.0, 0.2), "#ffd21f")
Solids = Iterator[FloatArray]

SCENARIO = Scenario(
    name="wide-area",
    max_steps=100_000,
    bounds=Bounds(north=(0, SIDE), east=(0, SIDE), altitude=(0, 100)),
    uavs=UavConfig(starts=((220, 25, ALTITUDE),)),
    target=TargetConfig(centre=(220, 500, 0), size=_PAD[0], colour=_PAD[1]),
)
"""The scenario that opens the simulator. Each run's layout supplies its start and solids."""


@dataclass(frozen=True)
class BenchmarkMap:
    route: Route
    solids: FloatArray

    def layout(self) -> Layout:
        (x, y), (goal_x, goal_y) = self.route.start, self.route.goal
        pad = solid("box", (goal_x + 0.5, goal_y + 0.5, 0), *_PAD)
        return Layout(np.array([[x + 0.5, y + 0.5, ALTITUDE]]), np.vstack([pad, self.solids]), np.zeros(3))

    def compute_occupancy(self) -> BoolArray:
        """Return the mask of cells whose centre is inside a solid at the flight altitude."""
        blocked = np.zeros((SIDE, SIDE), bool)
        for row in self.solids:
            centre, half = row[CENTRE : CENTRE + 3], row[HALF : HALF + 3]
            corners = np.clip([centre[:2] - half[:2], centre[:2] + half[:2] + 1], 0, SIDE)
            (left, top), (right, bottom) = corners.astype(int)
            ys, xs = np.ogrid[top:bottom, left:right]
            u, v, w = (
                ((at - centre[axis]) / half[axis]) ** 2 for axis, at in enumerate((xs + 0.5, ys + 0.5, ALTITUDE))
            )
            level = np.maximum(u, v) if row[SHAPE] == BOX else u + v
            blocked[top:bottom, left:right] |= (level + w if row[SHAPE] == SPHERE else np.maximum(level, w)) <= 1
        return blocked


def building(x: float, y: float, width: float, depth: float, height: float) -> FloatArray:
    return solid("box", (x, y, height / 2), (width, depth, height), "#6e6e73")


def _build_hill(x: float, y: float, radius: float, rng: np.random.Generator) -> FloatArray:
    width, depth, height = 2 * radius * rng.uniform((0.85, 0.85, 0.5), (1.15, 1.15, 0.8))
    return solid("sphere", (x, y, 0), (width, depth, height), "#5d7a45")


def _generate_buildings(rng: np.random.Generator) -> Solids:
    shift = rng.uniform(0, 60)
    for y in range(80, 460, 60):
        for x in np.arange(shift, SIDE, 60):
            yield building(x, y, *rng.uniform((20, 20, 20), (42, 42, 60)))


def _generate_hills(rng: np.random.Generator) -> Solids:
    yield _build_hill(220 + rng.uniform(-25, 25), 262 + rng.uniform(-25, 25), rng.uniform(70, 100), rng)
    for x in (90, 360):
        yield _build_hill(x + rng.uniform(-30, 30), rng.uniform(160, 370), rng.uniform(45, 75), rng)


def _generate_walls(rng: np.random.Generator) -> Solids:
    """Yield three walls that extend at least 40 m to each side of the straight line."""
    first = rng.uniform(120, 145)
    for y in first + 130 * np.arange(3):
        low, high = 220 - rng.uniform(40, 160), 220 + rng.uniform(40, 160)
        yield building((low + high) / 2, y, high - low, rng.uniform(2, 6), 30)


def _generate_town(rng: np.random.Generator) -> Solids:
    for centre_x, centre_y in np.array([(230, 140), (280, 390)]) + rng.uniform(-20, 20, (2, 2)):
        for x in centre_x + 42 * np.arange(-2.5, 3):
            for y in centre_y + 42 * np.arange(-1.5, 2):
                height = rng.uniform(4, 7) if rng.random() < 0.15 else rng.uniform(15, 70)
                dx, dy, width, depth = rng.uniform((-4, -4, 14, 14), (4, 4, 30, 30))
                yield building(x + dx, y + dy, width, depth, height)
    for x in (110, 255, 420):
        yield _build_hill(x + rng.uniform(-25, 25), rng.uniform(250, 280), rng.uniform(30, 50), rng)
    for x, y, width, height in rng.uniform((0, 0, 2, 14), (SIDE, SIDE, 6, 22), (150, 4)):
        yield solid("cylinder", (x, y, height / 2), (width, width, height), "#2f5d34")


SCENES: dict[str, tuple[Callable[[np.random.Generator], Solids], Route]] = {
    "buildings": (_generate_buildings, Route((220, 25), (220, 500))),
    "hills": (_generate_hills, Route((220, 25), (220, 500))),
    "walls": (_generate_walls, Route((220, 25), (220, 500))),
    "town": (_generate_town, Route((250, 25), (250, 500))),
}


def draw_scene(name: str, seed: int, route: Route | None = None) -> BenchmarkMap:
    """Generate scene `name`. `route` overrides the paper's route and does not affect the obstacles."""
    build, default_route = SCENES[name]
    solids = [
        row for row in build(np.random.default_rng(seed)) if is_clear(row, default_route.start, default_route.goal)
    ]
    return BenchmarkMap(route or default_route, np.array(solids))


def is_clear(row: FloatArray, *cells: Cell) -> bool:
    """Return whether the solid `row` is at least `_CLEARING` from each of `cells`."""
    gaps = np.abs(np.array(cells) - row[CENTRE : CENTRE + 2]) - row[HALF : HALF + 2]
    return bool(gaps.max(axis=1).min() >= _CLEARING)
