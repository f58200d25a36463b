"""Plots a route beside the abstract graph and the value map of one decision."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from PIL import Image

from ....core.arrays import BoolArray
from ....envs.maps.grid import Cell, Route
from ..base import PlannerSnapshot
from ..routes import RouteResult

_MAX_PIXELS = 1024
_OBSTACLES = LinearSegmentedColormap.from_list("obstacles", [(0.15, 0.15, 0.17, 0), (0.15, 0.15, 0.17, 1)])
_TRACK = "#e4572e"


def draw_route(blocked: BoolArray, route: Route, result: RouteResult, title: str, path: Path) -> None:
    snapshot = result.snapshot
    panels = 1 if snapshot is None else 3 if len(snapshot.boxes) else 2
    figure = Figure(figsize=(5.6 * panels, 5.4), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    figure.suptitle(f"{title}: {result.outcome.replace('_', ' ')}, length {result.length:,.0f}", parse_math=False)
    _draw_map(axes[0], blocked, "Route")
    axes[0].plot(*result.cells.T, color=_TRACK, linewidth=1.6)
    _draw_markers(axes[0], {"start": (route.start, "o"), "goal": (route.goal, "*")})
    if snapshot is not None:
        if len(snapshot.boxes):
            _draw_sections(figure, axes[1], blocked, snapshot)
            _draw_markers(axes[1], {"UAV": (snapshot.cell, "o"), "goal": (route.goal, "*")})
        _draw_window(figure, axes[-1], snapshot)
        _draw_markers(axes[-1], {"UAV": (snapshot.cell, "o"), "waypoint": (snapshot.waypoint, "*")})
    figure.savefig(path, dpi=110)


def _draw_map(axes: Axes, blocked: BoolArray, title: str, alpha: float = 1) -> None:
    height, width = blocked.shape
    shrunk = Image.fromarray(blocked).convert("L").reduce(math.ceil(max(height, width) / _MAX_PIXELS))
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(np.asarray(shrunk), cmap=_OBSTACLES, vmin=0, vmax=255, extent=extent, alpha=alpha, zorder=2)
    axes.set(title=title)


def _draw_sections(figure: Figure, axes: Axes, blocked: BoolArray, snapshot: PlannerSnapshot) -> None:
    corners = snapshot.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) - 0.5
    values = np.ma.masked_invalid(snapshot.section_values)
    sections = PolyCollection(list(corners), array=values, edgecolors="white", linewidths=0.4)
    axes.add_collection(sections, autolim=False)
    _draw_map(axes, blocked, "Global view", alpha=0.6)
    figure.colorbar(sections, label="value", shrink=0.8)


def _draw_window(figure: Figure, axes: Axes, snapshot: PlannerSnapshot) -> None:
    (left, top), side = snapshot.corner, len(snapshot.window)
    extent = (left - 0.5, left + side - 0.5, top + side - 0.5, top - 0.5)
    image = axes.imshow(np.ma.masked_array(snapshot.window_values, snapshot.window), extent=extent)
    axes.set(title="Local value map", facecolor=_OBSTACLES(1.0))
    figure.colorbar(image, label="value", shrink=0.8)


def _draw_markers(axes: Axes, points: dict[str, tuple[Cell, str]]) -> None:
    for label, (cell, marker) in points.items():
        size = 15 if marker == "*" else 8
        axes.plot(*cell, marker, color=_TRACK, markeredgecolor="white", markersize=size, label=label, zorder=4)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2, ncols=2, frameon=False)
