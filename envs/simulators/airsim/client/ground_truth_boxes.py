"""Ground-truth bounding boxes of the targets, from AirSim's detections."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .....core.arrays import FloatArray
from ....geometry.primitives import CENTRE, COLOUR, GONE, HALF, YAW
from ....simulator import MIN_BOX_WIDTH, Imager, Sensors
from ..protocol.poses import (
    CORNERS,
    FLIP,
    Struct,
    get_solid_attitude,
    make_rotation_matrix,
    to_array,
    to_rotation_matrix,
)
from .api import AirSimClient
from .camera_assignment import ImageRequest
from .camera_reader import CameraCapture

_RADIUS_CM = 1e7
_GRID = np.linspace(0, 1, 65)  # image coordinates of the rays that locate a target too close for AirSim to detect


class GroundTruthBoxReader:
    def __init__(
        self, client: AirSimClient, requests: Mapping[str, Mapping[str, ImageRequest]], sensors: Sensors
    ) -> None:
        self._client, self._targets = client, list[str]()
        self._imagers = {name: imager for name, imager in sensors.cameras.items() if imager.kind == "boxes"}
        self._requests = {
            (vehicle, name): requests[vehicle][name]
            for vehicle in requests
            for name in requests[vehicle]
            if name in self._imagers
        }

    def set_targets(self, targets: Sequence[str]) -> None:
        """Set the detection filters to the object names in `targets`, whose order is that of the boxes."""
        if list(targets) == self._targets:
            return
        self._targets, call_each = list(targets), self._client.call_each
        rows = dict.fromkeys(
            (request.camera, request.image_type, vehicle) for (vehicle, _), request in self._requests.items()
        )
        call_each("simClearDetectionMeshNames", rows)
        call_each("simSetDetectionFilterRadius", [(*row[:2], _RADIUS_CM, row[2]) for row in rows])
        for target in targets:
            call_each("simAddDetectionFilterMeshName", [(*row[:2], target, row[2]) for row in rows])

    def read(self, captures: Mapping[str, CameraCapture]) -> dict[tuple[str, str], FloatArray]:
        """Return the boxes by (vehicle, imager name), in the format of `Reading`."""
        requests = {key: request for key, request in self._requests.items() if key[0] in captures}
        rows = [(request.camera, request.image_type, vehicle) for (vehicle, _), request in requests.items()]
        responses = dict(zip(requests, self._client.call_each("simGetDetections", rows), strict=True))
        return {
            (vehicle, name): self._assign_detections(
                responses[vehicle, name], self._imagers[name], request, captures[vehicle].images[name]
            )
            for (vehicle, name), request in requests.items()
        }

    def _assign_detections(
        self, detections: list[Struct], imager: Imager, request: ImageRequest, image: Struct
    ) -> FloatArray:
        """Return one box per target. A wildcard first target gets the largest matching box."""
        window = np.reshape(request.compute_crop(imager, image["width"], image["height"]), (2, 2))
        boxes, areas = np.zeros((imager.targets, 4)), np.zeros(imager.targets)
        for detection in detections:
            row = self._targets.index(detection["name"]) if detection["name"] in self._targets else 0
            corners = [[detection["box2D"][end][axis] for axis in ("x_val", "y_val")] for end in ("min", "max")]
            box = np.clip((corners - window[0]) / (window[1] - window[0]), 0, 1)
            width, height = box[1] - box[0]
            if row < imager.targets and width >= MIN_BOX_WIDTH and width * height > areas[row]:
                boxes[row], areas[row] = box.ravel(), width * height
        return boxes.ravel()


def adjust_boxes(boxes: FloatArray, imager: Imager, image: Struct, spawn: FloatArray, targets: FloatArray) -> None:
    """Correct `boxes` in place from the `targets` primitives. `spawn` is the vehicle's entry of `find_spawns`.

    AirSim projects a target's axis-aligned bounds, which are too large for a rotated target. It omits a target with no
    corner in the frame, and projects a corner behind the camera to pixel (0, 0).
    """
    camera_position, axes = to_array(image["camera_position"]) + spawn, to_rotation_matrix(image["camera_orientation"])
    tangents = math.tan(math.radians(imager.fov_deg) / 2) * np.array([1, imager.height / imager.width])
    for box, row in zip(boxes.reshape(-1, 4), targets, strict=False):
        half, offset = row[HALF:COLOUR], FLIP * row[CENTRE:HALF] - camera_position
        is_far = math.hypot(*offset) > math.hypot(*half) * (1 + 2 / tangents.min() + math.hypot(1, *tangents))
        if row[CENTRE + 2] <= GONE or (is_far and not (row[YAW:].any() and box.any())):
            continue
        target_axes = make_rotation_matrix(get_solid_attitude(row))
        corners = (offset + CORNERS * (np.abs(target_axes) @ half)) @ axes
        in_frame = (np.abs(corners[:, 1:]) < corners[:, :1] * tangents).all(axis=1)
        if corners[:, 0].min() <= 0 if box.any() else not in_frame.any():
            box[:] = _trace_box(-offset @ target_axes, target_axes.T @ axes, tangents, half)
        elif row[YAW:].any() and box.any():
            corners = (offset + (CORNERS * half) @ target_axes.T) @ axes
            points = np.clip(corners[:, 1:] / corners[:, :1] / tangents / 2 + 0.5, box[:2], box[2:])
            box[:] = np.concatenate([points.min(axis=0), points.max(axis=0)]) * (np.ptp(points[:, 0]) >= MIN_BOX_WIDTH)


def _trace_box(camera_position: FloatArray, axes: FloatArray, tangents: FloatArray, half: FloatArray) -> FloatArray:
    """Ray-trace the bounding box of a cuboid at the origin, from a camera at `camera_position` with `axes`."""
    points = np.stack(np.meshgrid(_GRID, _GRID), axis=-1).reshape(-1, 2)
    rays = np.column_stack([np.ones(len(points)), (2 * points - 1) * tangents]) @ axes.T + 1e-12
    middle, half_span = -camera_position / rays, half / np.abs(rays)
    hits = points[np.maximum((middle - half_span).max(axis=1), 0) <= (middle + half_span).min(axis=1)]
    if not len(hits) or np.ptp(hits[:, 0]) < MIN_BOX_WIDTH:
        return np.zeros(4)
    return np.concatenate([hits.min(axis=0), hits.max(axis=0)])
