"""A loaded map, and the conversion of points in cells, metres or degrees to its cells."""

import cmath
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ....core.arrays import BoolArray
from ....core.errors import SkysweepError
from ....envs.maps.grid import Cell, Route

if TYPE_CHECKING:
    from ....envs.maps.city import CityMap

Units = Literal["cells", "metres", "degrees"]
Point = tuple[float, float]


@dataclass(frozen=True)
class MapFrame:
    """A map's pose and resolution, as in ROS: x runs along its rows and y up its columns from the bottom left."""

    origin: tuple[float, float, float]  # x and y of that corner in metres, and the map's anticlockwise rotation
    cell_m: float

    def to_cells(self, point: complex) -> complex:
        return (point - complex(*self.origin[:2])) * cmath.rect(1 / self.cell_m, -self.origin[2])

    def to_metres(self, cells: complex) -> complex:
        return complex(*self.origin[:2]) + cells * cmath.rect(self.cell_m, self.origin[2])


@dataclass(frozen=True)
class GridMap:
    blocked: BoolArray  # row 0 is the top
    frame: MapFrame | None = None  # in a city, x is east and y north
    city: CityMap | None = None
    unknown: BoolArray | None = None  # the cells that are blocked because they are unobserved

    def resolve_free_cell(self, name: str, point: Point, units: Units) -> Cell:
        """Return the free cell at `point`. An error quotes `name` and `point` in the given `units`."""
        x, y = to_integer_cell(point) if units == "cells" else self._to_cell(point, units)
        label, (height, width) = f"the {name} {point[0]:.12g},{point[1]:.12g}", self.blocked.shape
        if not (0 <= x < width and 0 <= y < height):
            raise SkysweepError(f"{label} is off the map; {self._describe_extent(units)}")
        if not self.blocked[y, x]:
            return x, y
        hint = f"choose a free point, as {','.join(self._get_axis_names(units))} in {units}"
        hint = "choose a free cell, as column,row from the top left" if units == "cells" else hint
        if self.unknown is not None and self.unknown[y, x]:
            raise SkysweepError(f"{label} is on unknown ground; {hint}, or add --allow-unknown")
        state = "in a building or too near a wall or the map's edge" if self.city else "blocked"
        raise SkysweepError(f"{label} is {state}; {hint}")

    def draw_routes(self, count: int, seed: int) -> list[Route]:
        """Sample `count` city routes of at least 600 m, or of half the map's length if that is under 800 m."""
        from ....envs.maps.streets import Streets

        assert self.city
        streets, rng, routes = Streets(self.city), np.random.default_rng(seed), []
        for _ in range(count):
            route = streets.draw_route(rng, 600 if max(self.blocked.shape) >= 800 else max(self.blocked.shape) // 2)
            start, goal = (self._to_cell((north, east), "metres") for north, east in (route.start, route.goal))
            routes.append(Route(start, goal, route.length))
        return routes

    def _get_axis_names(self, units: Units) -> tuple[str, str]:
        if units == "degrees":
            return "longitude", "latitude"
        return ("north", "east") if self.city and units == "metres" else ("x", "y")

    def _to_cell(self, point: Point, units: Units) -> Cell:
        if units == "degrees":
            if not self.city:
                raise SkysweepError("--degrees: expected a city map, got a map without geographic coordinates")
            point = self.city.to_metres(np.array([point]))[0].tolist()
        if not self.frame:
            raise SkysweepError("--metres: expected a ROS map or a city, got a map without a scale; pass cells")
        found = self.frame.to_cells(complex(*(point[::-1] if self.city else point)))
        if not cmath.isfinite(found):
            return -1, -1
        return math.floor(round(found.real, 6)), len(self.blocked) - 1 - math.floor(round(found.imag, 6))

    def _describe_extent(self, units: Units) -> str:
        height, width = self.blocked.shape
        if units == "cells" or not self.frame:
            return f"x runs from 0 to {width - 1} and y from 0 to {height - 1}"
        placed = map(self.frame.to_metres, (0, width, complex(width, height), complex(0, height)))
        corners = np.array([(corner.real, corner.imag) for corner in placed])
        if self.city:
            corners = self.city.to_degrees(corners[:, ::-1]) if units == "degrees" else corners[:, ::-1]
        corners, (first, second) = corners.round(5) + 0, self._get_axis_names(units)
        if self.frame.origin[2]:
            return f"its corners are at {', '.join(f'({x:.10g}, {y:.10g})' for x, y in corners)}, in metres"
        spans = [f"{low:.10g} to {high:.10g}" for low, high in np.sort(corners, axis=0)[[0, -1]].T]
        return f"{first} runs from {spans[0]} and {second} from {spans[1]}, in {units}"


def to_integer_cell(point: Point) -> Cell:
    if not all(float(number).is_integer() for number in point):
        hint = "add --metres for a ROS map or a city, or --degrees for a city"
        raise SkysweepError(f"{point[0]:.12g},{point[1]:.12g}: expected a cell as two integers; {hint}")
    return int(point[0]), int(point[1])
