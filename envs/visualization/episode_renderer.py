"""One step of an episode as an image: the map beside the UAVs' camera views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from ...core.arrays import ByteArray, FloatArray, IntArray
from ..config.termination import Outcomes
from ..geometry.primitives import POSE
from ..layouts.layout import Layout
from ..rendering.camera import with_uavs
from ..scene.scenario import Scenario
from ..sensors.cameras import DepthCamera
from .camera_preview import CameraPreview, colourise_depth, get_main_camera, get_policy_cameras
from .colours import FAILURE_COLOUR, TARGET_COLOUR, get_uav_colours
from .map_plots import draw_map, zoom_to_track

_MAX_VIEWS, _HEIGHT_PX, _LINE_PX = 6, 480, 12
_TRAIL_STEPS = 9  # drawn behind each UAV of a team with more than `_MAX_VIEWS`
_STAR = np.array([(np.sin(turn), -np.cos(turn)) for turn in np.arange(10) * np.pi / 5]) * np.tile([[1], [0.45]], (5, 1))


@dataclass(frozen=True)
class StepDetails:
    """Recorded values, indexed by UAV."""

    speed_mps: FloatArray
    action: FloatArray
    box: FloatArray  # the detector's
    observations: Sequence[Any]  # each maps `GROUP/SENSOR` to the observations of that group's UAVs


@dataclass(frozen=True)
class FrameState:
    track: FloatArray  # (steps so far, uavs, 3)
    yaw: FloatArray  # (uavs,)
    poses: FloatArray  # (solids, 4), of the targets and the moving solids
    outcomes: IntArray  # (uavs,), FLYING for an active UAV
    goals: FloatArray | None = None  # (uavs, 3); by default the layout's
    details: StepDetails | None = None  # without it, boxes and depth images are the ground truth


class EpisodeRenderer:
    def __init__(
        self,
        scenario: Scenario,
        layout: Layout,
        outcomes: Outcomes,
        title: str,
        track: FloatArray | None = None,
        adds_colour_view: bool = True,
    ) -> None:
        """The map zooms to the whole `track`. `adds_colour_view` applies to a UAV that senses only depth."""
        self._scenario, self._layout, self._outcomes = scenario, layout, outcomes
        self._colours, self._adds_colour_view = get_uav_colours(scenario), adds_colour_view
        self._groups = [group for group in scenario.agent_groups for _ in range(group.count)]
        figure = Figure((_HEIGHT_PX / 96, _HEIGHT_PX / 96), dpi=96)
        axes, canvas = figure.add_axes((0.135, 0.14, 0.845, 0.8)), FigureCanvasAgg(figure)
        draw_map(axes, scenario, layout.solids[max(layout.targets, layout.moving) :])
        if track is not None:
            zoom_to_track(axes, track)
        axes.set_title(title, y=1, fontsize=10, parse_math=False)
        canvas.draw()
        self._map, self._transform = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), axes.transData

    def __call__(self, state: FrameState) -> Image.Image:
        views = list(self._iter_views(state))
        side_px = views[0].width if views else _HEIGHT_PX
        row_count = _HEIGHT_PX // side_px
        frame = Image.new("RGB", (self._map.width + side_px * -(-len(views) // row_count), _HEIGHT_PX), "white")
        frame.paste(self._map)
        self._draw_markers(draw := ImageDraw.Draw(frame), state)
        step = len(state.track) - 1
        _draw_text(draw, (6, _HEIGHT_PX - 16), f"step {step}, {step * self._scenario.step_s:.2f} s", "black")
        for index, view in enumerate(views):
            frame.paste(view, (self._map.width + index // row_count * side_px, index % row_count * side_px))
        return frame

    def _draw_markers(self, draw: ImageDraw.ImageDraw, state: FrameState) -> None:
        is_small_team = len(state.yaw) <= _MAX_VIEWS
        for point in self._to_pixels(state.poses[state.poses[:, 2] > 0]):
            draw.regular_polygon((*point, 5), 4, fill=TARGET_COLOUR, outline="black")
        goals = self._layout.goals if state.goals is None else state.goals
        if goals is not None and not self._layout.targets:
            for point in self._to_pixels(goals[np.isfinite(goals).all(axis=1)]):
                draw.polygon((point + _STAR * (5 + 4 * is_small_team)).ravel().tolist(), TARGET_COLOUR, "#333333")
        trails = self._to_pixels(state.track if is_small_team else state.track[-_TRAIL_STEPS:])
        for uav, has_failed in enumerate(self._outcomes.failed(state.outcomes).tolist()):
            draw.line(trails[:, uav].ravel().tolist(), self._colours[uav], 1 + is_small_team)
            draw.circle(tuple(trails[-1, uav]), 2 + 2 * is_small_team, self._colours[uav])
            if has_failed:
                draw.circle(tuple(trails[-1, uav]), 6 + 6 * is_small_team, outline=FAILURE_COLOUR, width=3)

    def _to_pixels(self, points: FloatArray) -> FloatArray:
        pixels = self._transform.transform(points[..., 1::-1].reshape(-1, 2)).reshape(*points.shape[:-1], 2)
        return pixels * (1, -1) + (0, _HEIGHT_PX)

    def _iter_views(self, state: FrameState) -> Iterator[Image.Image]:
        """Yield a level colour view or the depth image for each of the first UAVs. A single UAV can get both."""
        positions, solids = state.track[-1], self._layout.solids.copy()
        solids[: len(state.poses), POSE[: state.poses.shape[-1]]] = state.poses
        uav_count = min(len(positions), _MAX_VIEWS)
        side_px = _HEIGHT_PX // min(max(uav_count, 2), 3)
        for uav in range(uav_count):
            scenario = self._groups[uav].scenario
            cameras = get_policy_cameras(scenario)
            depth_names = [name for name, camera in cameras.items() if camera.kind == "depth"]
            others = positions[(state.outcomes == 0) & (np.arange(len(positions)) != uav)]
            preview = CameraPreview(scenario, self._layout, with_uavs(solids, others), positions[uav], state.yaw[uav])
            lines = self._describe_uav(state, uav)
            has_colour = scenario.needs_box or len(cameras) > len(depth_names) or (cameras and self._adds_colour_view)
            if has_colour:
                camera = get_main_camera(scenario)
                boxes = [state.details.box[uav, :4]] if state.details else preview.compute_true_boxes(camera)
                yield self._annotate(Image.fromarray(preview.render_colour(camera, side_px)), boxes, lines, uav)
            if depth_names and (uav_count == 1 or not has_colour):
                name = depth_names[0]
                pixels = self._get_recorded_depth(state, uav, name)
                pixels = preview.render_sensor(cameras[name]) if pixels is None else pixels
                view = _make_depth_view(pixels, name, cameras[name].range_m, side_px)
                yield self._annotate(view, [], [] if has_colour else lines, uav)

    def _describe_uav(self, state: FrameState, uav: int) -> list[str]:
        lines = [f"uav_{uav}" + (f": {self._outcomes.names[state.outcomes[uav]]}" if state.outcomes[uav] else "")]
        if details := state.details:
            action = details.action[uav, : self._groups[uav].scenario.action.spec().size]
            lines += [f"{details.speed_mps[uav]:.1f} m/s", "action " + " ".join(f"{value:+.1f}" for value in action)]
        return lines

    def _get_recorded_depth(self, state: FrameState, uav: int, name: str) -> ByteArray | None:
        group = self._groups[uav]
        sensor = group.scenario.sensors[name]
        if state.details is None or type(sensor) is not DepthCamera:
            return None
        values = state.details.observations[uav][f"{group.name}/{name}"][uav - group.agents.start, 0]
        return colourise_depth(1 / (values + 1 / sensor.range_m) if sensor.inverse else values, sensor.range_m)

    def _annotate(self, view: Image.Image, boxes: Sequence[FloatArray], lines: list[str], uav: int) -> Image.Image:
        draw = ImageDraw.Draw(view)
        for box in boxes:
            if box.any():
                draw.rectangle((box * view.width + (-2, -2, 2, 2)).tolist(), outline="white")
        for index, line in enumerate(lines):
            _draw_text(draw, (7, 5 + index * _LINE_PX), line, "white", background="#202020")
        draw.rectangle((0, 0, view.width - 1, view.height - 1), outline=self._colours[uav], width=3)
        return view


def _make_depth_view(pixels: ByteArray, name: str, range_m: float, side_px: int) -> Image.Image:
    """Return a square view that holds the depth image above a labelled colour scale."""
    view, width, max_height = Image.new("RGB", (side_px, side_px), "#202020"), side_px - 14, side_px - 84
    height = min(max(width * len(pixels) // pixels.shape[1], 1), max_height)
    view.paste(
        Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST), (7, 46 + (max_height - height) // 2)
    )
    view.paste(Image.fromarray(colourise_depth(np.tile(np.linspace(0, 1, width), (8, 1)), 1)), (7, side_px - 30))
    draw, limit = ImageDraw.Draw(view), f"{range_m:g} m"
    for left, text in ((7, "0 m"), (side_px // 2 - 3 * len(name), name), (side_px - 8 - 6 * len(limit), limit)):
        _draw_text(draw, (left, side_px - 19), text, "white")
    return view


@cache
def _load_font() -> ImageFont.ImageFont:
    """A bitmap font, which renders many times faster than a scalable one. Its characters are 6 pixels wide."""
    return ImageFont.load_default_imagefont()


def _draw_text(
    draw: ImageDraw.ImageDraw, corner: tuple[int, int], text: str, colour: str, background: str | None = None
) -> None:
    if background:
        draw.rectangle((corner[0] - 2, corner[1], corner[0] + 6 * len(text) + 1, corner[1] + _LINE_PX), background)
    draw.text(corner, text.encode("latin-1", "replace").decode("latin-1"), colour, _load_font())
