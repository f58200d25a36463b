"""Top-down plots of a scenario and its trajectories, with north up. Each element has a legend label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection, PolyCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Circle, Rectangle

from ...core.arrays import FloatArray
from ..geometry.primitives import BOX, CENTRE, COLOUR, HALF, SHAPE, YAW, to_upright_bounds
from ..geometry.transforms import to_world
from ..scene.scenario import Scenario
from .colours import TARGET_COLOUR, ZONE_COLOUR, get_uav_colours
from .mesh_previews import compute_height_image

_MAX_LEGEND_UAVS = 8
_ANGLES = np.arange(16) * np.pi / 8
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_SQUARE = np.array([(1.0, 1), (1, -1), (-1, -1), (-1, 1)]).repeat(4, axis=0)


def get_uav_labels(scenario: Scenario) -> list[str | None]:
    """Return each UAV's legend label: its group's name, its own name, or None in a large team."""
    groups, names = scenario.agent_groups, scenario.uav_names
    if len(groups) > 1:
        return [group.name for group in groups for _ in range(group.count)]
    return [name if len(names) <= _MAX_LEGEND_UAVS else None for name in names]


def draw_map(axes: Axes, scenario: Scenario, solids: FloatArray) -> None:
    """Draw the bounds, the zones at the middle of the altitude band, the search region, and `solids`."""
    (south, north), (west, east) = scenario.bounds.north, scenario.bounds.east
    if (mesh := scenario.load_mesh()) and not (scenario.uavs.starts or len(solids)):
        (south, west), (north, east) = mesh.bounds[:, :2].clip((south, west), (north, east)).tolist()
    axes.add_patch(Rectangle((west, south), east - west, north - south, facecolor="#f3f6ee", edgecolor="#999999"))
    altitude = sum(scenario.uavs.altitude_band) / 2
    if scenario.no_fly_zones:
        zones = [
            Circle(zone.at[::-1], np.interp(altitude, (0, zone.height), (zone.radius, zone.top_radius)).item())
            for zone in scenario.no_fly_zones
        ]
        axes.add_collection(PatchCollection(zones, facecolor=ZONE_COLOUR, edgecolor=ZONE_COLOUR, alpha=0.3))
        axes.plot([], [], "o", color=ZONE_COLOUR, alpha=0.3, markersize=11, label="no-fly zone")
    if (target := scenario.target) and target.centre:
        style = {"edgecolor": "#b08d00", "linestyle": ":", "label": "search radius"}
        axes.add_patch(Circle(target.centre[1::-1], target.search_radius, fill=False, **style))
    if mesh:
        extent, (floor, ceiling) = (west, east, south, north), scenario.uavs.altitude_band
        heights = compute_height_image(mesh, extent, (floor, ceiling))
        axes.imshow(
            heights,
            "Greys",
            vmin=2 * floor - ceiling,
            vmax=1.3 * ceiling,
            origin="lower",
            extent=extent,
            interpolation="nearest",
            zorder=1,
        )
        axes.plot([], [], "s", color="#555555", label="mesh (darker is higher)")
    _draw_solids(axes, scenario, to_upright_bounds(solids))
    axes.set(aspect="equal", xlabel="east (m)", ylabel="north (m)")
    axes.locator_params(nbins=5)  # ticks dominate the rendering time
    axes.autoscale_view()


def _draw_solids(axes: Axes, scenario: Scenario, solids: FloatArray) -> None:
    if not len(solids):
        return
    outlines = np.where((solids[:, SHAPE] == BOX)[:, None, None], _SQUARE, _CIRCLE) * solids[:, None, HALF : HALF + 2]
    outlines = to_world(outlines, solids[:, YAW, None]) + solids[:, None, CENTRE : CENTRE + 2]
    colours = solids[:, COLOUR : COLOUR + 3]
    axes.add_collection(
        PolyCollection(outlines[..., ::-1], facecolor=colours / 255, edgecolor="#333333", linewidth=0.4)
    )
    axes.plot([], [], "s", color="#6e6e73", label="obstacle")
    if scenario.target:
        is_decoy = np.abs(colours - list(bytes.fromhex(scenario.target.colour[1:]))).max(axis=1) < 40
        if len(decoys := solids[is_decoy]):
            style = {"facecolor": "none", "edgecolor": "#333333", "linewidth": 0.6}
            axes.scatter(decoys[:, CENTRE + 1], decoys[:, CENTRE], 70, label="decoy", **style)  # type: ignore[arg-type]


def draw_targets(axes: Axes, points: FloatArray, label: str, size: float = 90) -> None:
    if len(points := points[np.isfinite(points).all(axis=1)]):
        axes.scatter(
            points[:, 1], points[:, 0], size, TARGET_COLOUR, marker="*", ec="#333333", lw=0.4, label=label, zorder=3
        )


def draw_tracks(axes: Axes, tracks: Sequence[FloatArray], scenario: Scenario) -> None:
    """Each track is (points, uavs, 3)."""
    colours, labels = get_uav_colours(scenario), get_uav_labels(scenario)
    width, opacity = (1.6, 1.0) if len(tracks) * len(colours) < 9 else (0.9, 0.6)
    for label in dict.fromkeys(labels):
        uavs = [uav for uav, other in enumerate(labels) if other == label]
        lines = [track[:, uav, 1::-1] for track in tracks for uav in uavs]
        style = {"colors": [colours[uav] for uav in uavs], "linewidths": width, "alpha": opacity, "label": label}
        axes.add_collection(LineCollection(lines, **style))  # type: ignore[arg-type]


def add_legend(figure: Figure | SubFigure, bottom: float | None = None) -> None:
    """Add one legend for all axes, at the fraction `bottom` of the height or else where the layout engine puts it."""
    entries = {
        label: handle
        for axes in figure.get_axes()
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    location: Any = "outside lower center" if bottom is None else "lower center"
    anchor = None if bottom is None else (0.5, bottom)
    legend = figure.legend(entries.values(), entries, loc=location, bbox_to_anchor=anchor, ncols=6, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def zoom_to_track(axes: Axes, track: FloatArray) -> None:
    """Limit `axes` to the surroundings of `track`, if that covers only a small part of the map."""
    low, high = track.min(axis=(0, 1)), track.max(axis=(0, 1))
    half_side = max((high - low)[:2].max() * 0.6, 60)
    if np.ptp(axes.get_xlim()) > 3 * half_side:
        north, east, _ = (low + high) / 2
        axes.set(xlim=(east - half_side, east + half_side), ylim=(north - half_side, north + half_side))
