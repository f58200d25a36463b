"""Samples camera poses in a scene, and estimates the solids' bounding boxes from them."""

import math
from dataclasses import dataclass

import numpy as np

from ....core.arrays import FloatArray, IntArray
from ....envs.config.scene_config import UAV_RADIUS, CameraMountConfig, UavConfig
from ....envs.geometry.primitives import CENTRE, HALF, YAW
from .box_formats import build_boxes

APPARENT_WIDTH = (0.015, 0.6)  # of the solid that a view is aimed at, as a fraction of the frame
AIM = {"target": 0.5, "decoy": 0.4, "nothing": 0.1}
_CENTRE, _HALF = slice(CENTRE, CENTRE + 3), slice(HALF, HALF + 3)
_CANDIDATES_PER_VIEW = 3
_STEEP_DEG = 45  # beyond this pitch, a camera's range to what it sees follows from its altitude
_MARGIN_M = 25  # around the starts and the target, for views that are aimed at nothing


def compute_camera_axes(camera: CameraMountConfig, headings: FloatArray) -> FloatArray:
    """Return (cameras, 3, 3): each camera's forward, right and down axes in (north, east, up)."""
    sin, cos = math.sin(math.radians(camera.pitch_deg)), math.cos(math.radians(camera.pitch_deg))
    north, east, ones = np.cos(headings), np.sin(headings), np.ones(len(headings))
    rows = [[cos * north, cos * east, sin * ones], [-east, north, 0 * ones], [sin * north, sin * east, -cos * ones]]
    return np.array(rows).transpose(2, 0, 1)


def project_solids(solids: FloatArray, positions: FloatArray, axes: FloatArray, fov_deg: float) -> FloatArray:
    """Return (cameras, solids, 4) approximate bounding boxes, ignoring occlusion."""
    to_camera = axes.transpose(0, 2, 1)
    offset, half = (solids[:, _CENTRE] - positions[:, None]) @ to_camera, solids[:, _HALF] @ np.abs(to_camera)
    span = _compute_frame_span(fov_deg) * np.maximum(offset[..., :1], 1e-3)
    return build_boxes(0.5 + offset[..., 1:] / span, 2 * half[..., 1:] / span) * (offset[..., :1] > 0)


def _compute_frame_span(fov_deg: float) -> float:
    """Return the frame width per metre of depth."""
    return 2 * math.tan(math.radians(fov_deg) / 2)


@dataclass(frozen=True)
class CameraPoseSampler:
    uavs: UavConfig  # gives the camera and the altitudes
    starts: FloatArray  # (uavs, 3), of the mission
    solids: FloatArray  # the first is the target
    decoys: IntArray  # rows of `solids`; one that is repeated is looked at more often
    turns: bool  # otherwise every camera heads north
    rng: np.random.Generator

    def draw(self, count: int, on_route: bool) -> tuple[FloatArray, FloatArray]:
        """Sample `count` collision-free, mutually separated positions and their headings."""
        poses, min_separation = np.empty((0, 4)), 3 * UAV_RADIUS
        # Only a UAV that looks ahead and keeps its heading has a route that we can foresee.
        propose = (
            self._sample_route_points if on_route and not (self.turns or self._steep) else self._sample_aimed_points
        )
        while len(poses) < count:
            headings = self.turns * self.rng.uniform(0, 2 * math.pi, count * _CANDIDATES_PER_VIEW)
            candidates = propose(headings)
            propose = self._sample_aimed_points  # the route may be too short or too crowded for `count` poses
            gaps = (np.abs(candidates[:, None] - self.solids[:, _CENTRE]) - self._bounding_half_sizes).max(2)
            poses = np.vstack([poses, np.column_stack([candidates, headings])[gaps.min(1) > min_separation / 2]])
            poses = poses[
                ~np.tril(np.linalg.norm(poses[:, None, :3] - poses[:, :3], axis=2) < min_separation, -1).any(1)
            ]
        return poses[:count, :3], poses[:count, 3]

    @property
    def _steep(self) -> bool:
        return abs(self.uavs.camera.pitch_deg) > _STEEP_DEG

    @property
    def _bounding_half_sizes(self) -> FloatArray:
        """(solids, 3): the half sizes of an upright box around each."""
        half, sin, cos = self.solids[:, _HALF], *np.abs([np.sin(self.solids[:, YAW]), np.cos(self.solids[:, YAW])])
        return np.column_stack([half[:, 0] * cos + half[:, 1] * sin, half[:, 0] * sin + half[:, 1] * cos, half[:, 2]])

    def _sample_aimed_points(self, headings: FloatArray) -> FloatArray:
        """Sample positions that mostly see the target or a decoy, at any range and image position."""
        rng, count, axes = self.rng, len(headings), compute_camera_axes(self.uavs.camera, headings)
        aim = rng.choice(list(AIM), count, p=list(AIM.values()))
        subject = self.solids[np.where(aim == "decoy", rng.choice(self.decoys, count) if len(self.decoys) else 0, 0)]
        low, high = np.log(APPARENT_WIDTH)
        width = np.exp(rng.triangular(low, math.log(0.03), high, count))
        span = 2 * np.maximum(subject[:, HALF + 1], self.solids[0, HALF + 1]) / width  # of the frame, at the subject
        depth = span / _compute_frame_span(self.uavs.camera.fov_deg) + (subject[:, _HALF] * np.abs(axes[:, 0])).sum(1)
        across = rng.uniform(-1, 1, (count, 2)) * ((0.5 + width / 2) * span)[:, None]
        sight = (np.column_stack([depth, across])[:, None] @ axes)[:, 0]  # from the camera to its subject

        uniform_points, (bottom, top) = self._sample_uniform_points(count), self._altitudes
        altitude = subject[:, CENTRE + 2] - sight[:, 2]
        altitude = np.where((bottom < altitude) & (altitude < top), altitude, uniform_points[:, 2])
        if self._steep:  # moving along the line of sight keeps the subject in the frame
            sight *= np.abs((subject[:, CENTRE + 2] - altitude) / sight[:, 2])[:, None]
        points = np.column_stack([subject[:, CENTRE : CENTRE + 2] - sight[:, :2], altitude])
        return np.where((aim == "nothing")[:, None], uniform_points, points)

    @property
    def _altitudes(self) -> tuple[float, float]:
        bottom, top = self.uavs.altitude_band
        return max(bottom / 2, 2 * UAV_RADIUS), max((2 if self._steep else 1.3) * top, 4 * UAV_RADIUS)

    def _sample_uniform_points(self, count: int) -> FloatArray:
        ends, (bottom, top) = np.vstack([self.starts, self.solids[0, _CENTRE]])[:, :2], self._altitudes
        return self.rng.uniform([*ends.min(0) - _MARGIN_M, bottom], [*ends.max(0) + _MARGIN_M, top], (count, 3))

    def _sample_route_points(self, headings: FloatArray) -> FloatArray:
        """Sample positions around the line from the starts to the target, with most spread at its middle."""
        rng, count, target = self.rng, len(headings), self.solids[0]
        starts, along = rng.choice(self.starts, count), rng.random((count, 1))
        offset = target[_CENTRE] - starts
        detour = 0.5 * np.linalg.norm(offset, axis=1, keepdims=True) * along * (1 - along) + target[_HALF].max()
        points = starts + along * offset + detour * rng.standard_normal((count, 3))
        points[:, 2] = rng.uniform(*self.uavs.altitude_band, count).clip(2 * UAV_RADIUS)
        return points
