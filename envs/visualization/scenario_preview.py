"""A preview image of one episode: the map with its routes, and the camera views."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...core.arrays import FloatArray
from ..geometry.primitives import CENTRE
from ..layouts.layout import Layout
from ..rendering.camera import with_uavs
from ..scene.scenario import Scenario
from .camera_preview import CameraPreview, get_main_camera, get_policy_cameras
from .colours import ZONE_COLOUR, get_uav_colours
from .map_plots import add_legend, draw_map, draw_targets, get_uav_labels

_MAX_CAMERAS, _VIEW_PX = 3, 240
Routes = Sequence[FloatArray | None]


def draw_preview(scenario: Scenario, layout: Layout, routes: Routes, path: Path) -> None:
    """Write the preview to `path`. `routes` is the result of `find_routes`."""
    uavs = np.unique(np.linspace(0, len(layout.starts) - 1, _MAX_CAMERAS).astype(int))
    figure = Figure((14, 7), dpi=100, layout="constrained")
    columns = figure.add_gridspec(1, 2)
    map_figure, camera_figure = figure.add_subfigure(columns[0]), figure.add_subfigure(columns[1])
    _draw_routes(map_figure.subplots(), scenario, layout, routes)
    add_legend(map_figure)
    imagers = dict(list(get_policy_cameras(scenario).items())[:2])
    for uav, row in zip(uavs, camera_figure.subplots(len(uavs), 2 + len(imagers), squeeze=False), strict=True):
        solids = with_uavs(layout.solids, np.delete(layout.starts, uav, axis=0))
        yaw = 0.0 if layout.headings is None else layout.headings[uav]
        start = CameraPreview(scenario, layout, solids, layout.starts[uav], yaw)
        _draw_view(row[0], scenario, start, f"{scenario.uav_names[uav]} at its start")
        for axes, (name, imager) in zip(row[1:], imagers.items(), strict=False):
            axes.imshow(start.render_sensor(imager), interpolation="nearest")
            axes.set_title(f"its sensor `{name}`", fontsize=10)
        if routes and (route := routes[uav]) is not None:
            north, east, _ = route[-1] - route[max(len(route) - 2, 0)]
            yaw = math.atan2(east, north) if scenario.action.turns else yaw
            _draw_view(row[-1], scenario, CameraPreview(scenario, layout, layout.solids, route[-1], yaw), "at arrival")
        for axes in row:
            axes.set_axis_off()
    figure.savefig(path)


def _draw_routes(axes: Axes, scenario: Scenario, layout: Layout, routes: Routes) -> None:
    draw_map(axes, scenario, layout.solids[layout.targets :])
    draw_targets(axes, layout.solids[: layout.targets, CENTRE : CENTRE + 3], "target")
    if scenario.mission.arrives_by_sight and scenario.target and scenario.target.centre:
        _draw_spread(axes, scenario.target.centre, scenario.target.spread, "#b08d00", "target region")
    elif layout.goals is not None:
        draw_targets(axes, layout.goals, "goal")
    colours = get_uav_colours(scenario)
    for uav, centre in enumerate(scenario.uavs.starts):
        _draw_spread(axes, centre, scenario.uavs.spread, colours[uav])
    for uav, (label, start) in enumerate(zip(get_uav_labels(scenario), layout.starts, strict=True)):
        route = routes[uav] if routes else start[None]
        if route is None:
            axes.plot(start[1], start[0], "X", color=ZONE_COLOUR, label="no route")
        else:
            axes.plot(route[:, 1], route[:, 0], "o-", color=colours[uav], markevery=[0], lw=1.2, label=label)
    summary = f": {sum(route is not None for route in routes)} of {len(routes)} UAVs have a route" if routes else ""
    axes.set_title(scenario.name + summary, parse_math=False)


def _draw_spread(axes: Axes, centre: Sequence[float], spread: Sequence[float], colour: str, label: str = "") -> None:
    corner = (centre[1] - spread[1], centre[0] - spread[0])
    axes.add_patch(Rectangle(corner, 2 * spread[1], 2 * spread[0], fill=False, ec=colour, linestyle="--", label=label))


def _draw_view(axes: Axes, scenario: Scenario, preview: CameraPreview, title: str) -> None:
    camera = get_main_camera(scenario)
    axes.imshow(preview.render_colour(camera, _VIEW_PX), extent=(0, 1, 1, 0))
    for left, top, right, bottom in preview.compute_true_boxes(camera):
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor="white"))
    axes.set_title(title, fontsize=10)
