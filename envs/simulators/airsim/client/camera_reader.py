"""The frames of `Imager`s, cropped from the images of whichever cameras an instance has. Needs Pillow."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .....core.errors import SkysweepError
from ....simulator import Imager, Sensors
from ...pooled.instance import InstanceError
from ..protocol.messages import SCENE
from ..protocol.poses import Struct
from .api import AirSimClient
from .camera_assignment import SETTINGS_HINT, CameraAssignment, ImageRequest
from .rpc import Call

_CAPTURE_ATTEMPTS = 6
# In a running simulation the body rotates between aiming and capture, so only a large, persistent error is a fault.
_MAX_ATTITUDE_ERROR, _MAX_BODY_RATE, _MAX_MISALIGNED_FRAMES = math.radians(10), 4.0, 8


@dataclass(frozen=True)
class CameraCapture:
    """One vehicle's images at one instant."""

    frames: dict[str, NDArray[Any]]  # by imager, as in `Reading`; boxes have none
    images: dict[str, Struct]  # AirSim's responses, by imager

    @property
    def time_ns(self) -> int:
        """Return the capture time on the simulation clock."""
        return next(iter(self.images.values()))["time_stamp"]


class CameraReader:
    def __init__(self, client: AirSimClient, sensors: Mapping[str, Sensors], ahead_m: float) -> None:
        self.events: Counter[str] = Counter()
        self.mounts = CameraAssignment(client, sensors, ahead_m)
        self._client, self._sensors = client, sensors
        self._requests = {name: list(dict.fromkeys(items.values())) for name, items in self.mounts.requests.items()}
        self._orientations: dict[str, tuple[Struct, int]] = {}  # each vehicle's at the last aiming, with its time
        self._misaligned_frames: Counter[str] = Counter()  # consecutive, by vehicle

    def update_camera_poses(self, orientations: Mapping[str, tuple[Struct, int]]) -> None:
        """Aim the cameras for each vehicle's orientation and its time in nanoseconds."""
        self._orientations |= orientations
        self.mounts.update_camera_poses({name: orientation for name, (orientation, _) in orientations.items()})

    def capture_images(self, vehicles: Sequence[str]) -> dict[str, CameraCapture]:
        """Return a capture for each vehicle that has cameras. Concurrent requests can share a rendered frame."""
        captures: dict[str, CameraCapture] = {}
        missing = [vehicle for vehicle in vehicles if vehicle in self._requests]
        for _ in range(_CAPTURE_ATTEMPTS):
            for vehicle, call in zip(missing, self.request(missing), strict=True):
                if capture := self.decode_capture(vehicle, call):
                    captures[vehicle] = capture
            if not (missing := [vehicle for vehicle in missing if vehicle not in captures]):
                return captures
        raise InstanceError(
            f"AirSim at {self._client.address} sent {_CAPTURE_ATTEMPTS} empty images in a row; it needs a GPU, and "
            "-RenderOffScreen instead of -nullrhi"
        )

    def request(self, vehicles: Sequence[str]) -> list[Call]:
        rows = [([_encode_request(request) for request in self._requests[vehicle]], vehicle) for vehicle in vehicles]
        return self._client.start_each("simGetImages", rows)

    def decode_capture(self, vehicle: str, call: Call) -> CameraCapture | None:
        """Wait for a call from `request` and decode it. Return None if the capture failed."""
        images = dict(zip(self._requests[vehicle], call.result(), strict=False))
        pixels = {
            request: decoded
            for request, image in images.items()
            if (decoded := (self._client.decode_pixels if request.image_type == SCENE else _decode_depth)(image))
            is not None
        }
        if len(pixels) != len(self._requests[vehicle]):
            self.events["empty_frames"] += 1
            return None
        self.events["frames"] += 1
        requests = self.mounts.requests[vehicle]
        frames = {
            name: _crop_image(pixels[requests[name]], requests[name], imager)
            for name, imager in self._sensors[vehicle].cameras.items()
            if imager.kind != "boxes"
        }
        capture = CameraCapture(frames, {name: images[request] for name, request in requests.items()})
        self._check_attitude(vehicle, capture)
        return capture

    def create_attitude_error(self, vehicle: str, angle: float) -> SkysweepError:
        return SkysweepError(
            f"a camera of {vehicle} at {self._client.address} points {math.degrees(angle):.0f} degrees from its "
            f"expected attitude; disconnect other clients, and {SETTINGS_HINT}"
        )

    def _check_attitude(self, vehicle: str, capture: CameraCapture) -> None:
        orientation, aimed_ns = self._orientations.get(vehicle, (None, capture.time_ns))
        angle = self.mounts.measure_attitude_error(vehicle, capture.images, orientation)
        is_aligned = angle < _MAX_ATTITUDE_ERROR + _MAX_BODY_RATE * abs(capture.time_ns - aimed_ns) / 1e9
        self._misaligned_frames[vehicle] = 0 if is_aligned else self._misaligned_frames[vehicle] + 1
        if self._misaligned_frames[vehicle] >= _MAX_MISALIGNED_FRAMES:
            raise self.create_attitude_error(vehicle, angle)


def _encode_request(request: ImageRequest) -> Struct:
    encoding = {"pixels_as_float": request.image_type != SCENE, "compress": False}
    return {"camera_name": request.camera, "image_type": request.image_type} | encoding


def _decode_depth(image: Struct) -> NDArray[np.float32] | None:
    height, width, data = image["height"], image["width"], image["image_data_float"]
    if min(height, width) <= 0 or len(data) != height * width:
        return None
    return np.array(data, np.float32).reshape(height, width)


def _crop_image(pixels: NDArray[Any], request: ImageRequest, imager: Imager) -> NDArray[Any]:
    return crop_frame(pixels, request.compute_crop(imager, pixels.shape[1], pixels.shape[0]), imager)


def crop_frame(pixels: NDArray[Any], window: tuple[float, float, float, float], imager: Imager) -> NDArray[Any]:
    """Return the imager's frame from the `window` of an RGB image or a depth image in metres."""
    size = imager.width, imager.height
    if imager.kind == "depth":
        # The sky has no fixed depth, so clip. Interpolating between depths would create surfaces that do not exist.
        clipped = np.fmin(pixels, np.float32(imager.range_m)).clip(0)
        if clipped.shape == size[::-1] and max(window[:2]) < 0.01:
            return clipped
        return np.asarray(Image.fromarray(clipped).resize(size, Image.Resampling.NEAREST, window))
    # Pillow's greyscale conversion has the same weights as the embedded camera.
    image = Image.fromarray(pixels).convert("L" if imager.kind == "grey" else "RGB")
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, window))
