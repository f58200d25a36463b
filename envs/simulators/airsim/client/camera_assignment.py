"""Assignment of a vehicle's cameras to `Imager`s, and the pose and field of view that each camera must have.

A camera's pose and field of view survive `reset`, so both are always set, whatever the settings say. A gimbal is only
used with all three angles set, because a free angle accumulates an error on every frame.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .....core.arrays import FloatArray
from .....core.errors import SkysweepError
from ....simulator import Imager, Sensors
from ..protocol.messages import IMAGE_TYPES
from ..protocol.poses import (
    Struct,
    make_pose,
    make_quaternion,
    make_rotation_matrix,
    to_array,
    to_euler_angles,
    to_rotation_matrix,
)
from ..protocol.settings_file import CaptureSection, SettingsFile
from ..settings_generator import PREFIX, compute_camera_offset, get_image_type
from .api import AirSimClient
from .rpc import RpcError

_BUILT_IN = ("front_center", "front_right", "front_left", "back_center", "bottom_center")
SETTINGS_HINT = "start AirSim with the file that `skysweep sim settings` writes for this scenario"


@dataclass(frozen=True)
class ImageRequest:
    """One of AirSim's images. An imager's frame is a centre crop of it."""

    camera: str
    image_type: int
    fov_deg: float

    def compute_crop(self, imager: Imager, width: int, height: int) -> tuple[float, float, float, float]:
        """Return the left, top, right and bottom of the imager's frame in an image of `width` x `height` pixels."""
        crop_width = width * _get_half_tangent(imager.fov_deg) / _get_half_tangent(self.fov_deg)
        crop_width, crop_height = min(crop_width, width), min(crop_width * imager.height / imager.width, height)
        return (
            (width - crop_width) / 2,
            (height - crop_height) / 2,
            (width + crop_width) / 2,
            (height + crop_height) / 2,
        )


@dataclass(frozen=True)
class _Mount:
    """The required pose of one camera."""

    offset: FloatArray  # forward, right and down from the body's centre
    pitch: float
    is_stabilised: bool
    has_gimbal: bool  # `simSetCameraPose` then takes a world attitude, which applies from the next game tick
    faces_north: bool

    @property
    def tracks_body(self) -> bool:
        """Return whether the pose must be set again whenever the body rotates."""
        return not self.faces_north if self.has_gimbal else self.is_stabilised

    def compute_axes(self, body_axes: FloatArray) -> FloatArray:
        """Return the camera's axes in NED."""
        if not self.is_stabilised:
            return body_axes @ make_rotation_matrix((0, self.pitch, 0))
        return make_rotation_matrix((0, self.pitch, 0 if self.faces_north else to_euler_angles(body_axes)[2]))

    def compute_pose(self, body_axes: FloatArray) -> Struct:
        """Return the argument of `simSetCameraPose`."""
        axes = self.compute_axes(body_axes)
        return make_pose(self.offset, to_euler_angles(axes if self.has_gimbal else body_axes.T @ axes))


class CameraAssignment:
    """Uses the cameras that `sim settings` adds, or else the built-in ones. `sensors` is by vehicle."""

    def __init__(self, client: AirSimClient, sensors: Mapping[str, Sensors], ahead_m: float) -> None:
        self.advice: list[str] = []
        self._client, self._sensors, self._ahead_m = client, sensors, ahead_m
        self._undo_calls: dict[str, list[tuple]] = defaultdict(list)  # arguments by method
        self._mounts: dict[tuple[str, str], _Mount] = {}  # by camera and vehicle
        self.requests = {vehicle: self._assign_cameras(vehicle) for vehicle in sensors if sensors[vehicle].cameras}
        for vehicle, requests in self.requests.items():
            for camera in dict.fromkeys(request.camera for request in requests.values()):
                names = [name for name, request in requests.items() if request.camera == camera]
                self._set_fov(vehicle, camera, names)
                self._set_pose(vehicle, camera, sensors[vehicle].cameras[names[0]])

    @property
    def needs_attitude(self) -> bool:
        """Return whether `update_camera_poses` must be called before each capture."""
        return any(mount.tracks_body for mount in self._mounts.values())

    def update_camera_poses(self, orientations: Mapping[str, Struct]) -> None:
        """Update the poses that depend on the vehicles' `orientations`."""
        rows = [
            (camera, mount.compute_pose(to_rotation_matrix(orientations[vehicle])), vehicle)
            for (camera, vehicle), mount in self._mounts.items()
            if mount.tracks_body and vehicle in orientations
        ]
        self._call_each("simSetCameraPose", rows)

    def measure_attitude_error(self, vehicle: str, images: Mapping[str, Struct], orientation: Struct | None) -> float:
        """Return the largest angle between the reported and expected attitudes of `images`, in radians.

        Without the body's `orientation`, only cameras whose attitude is constant are compared.
        """
        body_axes, angles = to_rotation_matrix(orientation or make_quaternion()), [0.0]
        for name, image in images.items():
            mount = self._mounts[self.requests[vehicle][name].camera, vehicle]
            if orientation or mount.faces_north:
                trace = np.vdot(mount.compute_axes(body_axes), to_rotation_matrix(image["camera_orientation"]))
                angles.append(np.arccos(np.clip((trace - 1) / 2, -1, 1)))
        return float(np.max(angles))

    def measure_position_error(self, vehicle: str, images: Mapping[str, Struct], body: Struct) -> float:
        """Return the largest distance between the reported and expected positions of `images`, in metres."""
        position = to_array(body["position"])
        axes = to_rotation_matrix(body["orientation"])
        requests = self.requests[vehicle]
        return max(
            math.dist(
                to_array(image["camera_position"]),
                position + axes @ self._mounts[requests[name].camera, vehicle].offset,
            )
            for name, image in images.items()
        )

    def restore_cameras(self) -> None:
        for method, rows in self._undo_calls.items():
            with suppress(RpcError):
                self._client.call_each(method, rows)

    def _assign_cameras(self, vehicle: str) -> dict[str, ImageRequest]:
        imagers, requests = self._sensors[vehicle].cameras, dict[str, ImageRequest]()
        attitudes: dict[str, tuple[float, bool]] = {}  # of the cameras that are taken
        # Boxes come last, so that they can share an image that is requested anyway.
        for name, imager in sorted(imagers.items(), key=lambda item: item[1].kind == "boxes"):
            attitude = (imager.pitch_deg, imager.stabilised)
            candidates = _list_candidates(self._client.settings, vehicle, name, imager)
            if imager.kind == "boxes":
                candidates[:0] = [item for other, item in requests.items() if imagers[other].fov_deg == imager.fov_deg]
            candidates = [request for request in candidates if attitudes.get(request.camera, attitude) == attitude]
            requests[name] = self._select_request(vehicle, name, candidates)
            attitudes[requests[name].camera] = attitude
        return requests

    def _select_request(self, vehicle: str, name: str, candidates: list[ImageRequest]) -> ImageRequest:
        """Prefer a camera that has no gimbal, or whose gimbal already holds the required attitude."""
        sensors = self._sensors[vehicle]
        imager = sensors.cameras[name]
        gimbals = {item: self._client.settings.get_gimbal(vehicle, item.camera) for item in candidates}
        for request, gimbal in gimbals.items():
            holds_attitude = gimbal.Stabilization >= 1 and gimbal.angles_deg == (0, imager.pitch_deg, 0)
            if gimbal.Stabilization <= 0 or (holds_attitude and imager.stabilised and not sensors.turns):
                return request
        for request, gimbal in gimbals.items():
            if gimbal.Stabilization >= 1:
                return request
        raise SkysweepError(
            f"{vehicle} at {self._client.address} has no camera for `{name}` with a Gimbal.Stabilization of 0 or 1; "
            + SETTINGS_HINT
        )

    def _set_fov(self, vehicle: str, camera: str, names: list[str]) -> None:
        """Set the smallest field of view whose images contain the frames of the imagers in `names`."""
        requests, settings, required_deg = self.requests[vehicle], self._client.settings, {}
        for name in names:
            imager = self._sensors[vehicle].cameras[name]
            capture = settings.get_capture(vehicle, camera, requests[name].image_type)
            stretch = max(imager.height / imager.width * capture.Width / capture.Height, 1)
            required_deg[name] = 2 * math.degrees(math.atan(_get_half_tangent(imager.fov_deg) * stretch))
        # The call sets every image type at once, so a user's camera whose types differ cannot be restored.
        has_mixed_fovs = (
            len({settings.get_capture(vehicle, camera, kind).FOV_Degrees for kind in range(IMAGE_TYPES)}) > 1
        )
        original_deg, fov_deg = settings.get_capture(vehicle, camera).FOV_Degrees, max(required_deg.values())
        if has_mixed_fovs and not camera.startswith(PREFIX):
            zoom = self._client.call("simGetCameraInfo", camera, vehicle)["proj_mat"]["matrix"][0][1]
            is_unchanged = math.isclose(zoom * _get_half_tangent(original_deg), 1, rel_tol=1e-3)
            if is_unchanged and all(requests[name].fov_deg > required_deg[name] - 0.1 for name in names):
                return
            self._add_advice(f"all images of {camera} will keep one field of view until AirSim is restarted")
        self._call_each("simSetCameraFov", [(camera, fov_deg, vehicle)])
        requests |= {name: replace(requests[name], fov_deg=fov_deg) for name in names}
        if abs(fov_deg - original_deg) > 0.1:
            self._undo_calls["simSetCameraFov"].append((camera, original_deg, vehicle))

    def _set_pose(self, vehicle: str, camera: str, imager: Imager) -> None:
        gimbal = self._client.settings.get_gimbal(vehicle, camera)
        section, has_gimbal = self._client.settings.vehicle(vehicle).Cameras.get(camera), gimbal.Stabilization > 0
        offset = np.array(compute_camera_offset(imager, self._ahead_m), float)
        if section and camera.startswith(PREFIX) and section.Pitch == imager.pitch_deg:
            offset = section.position
        faces_north = has_gimbal and imager.stabilised and not self._sensors[vehicle].turns
        mount = _Mount(offset, math.radians(imager.pitch_deg), imager.stabilised, has_gimbal, faces_north)
        position, attitude = (section.position, section.attitude) if section else self._read_pose(vehicle, camera)
        if has_gimbal:
            attitude = np.radians([angle or 0 for angle in gimbal.angles_deg]).tolist()
            if None in gimbal.angles_deg:
                self._add_advice(f"the gimbal of {camera} will hold all three angles until AirSim is restarted")
        self._undo_calls["simSetCameraPose"].append((camera, make_pose(position, attitude), vehicle))
        self._mounts[camera, vehicle] = mount
        self._call_each("simSetCameraPose", [(camera, mount.compute_pose(np.eye(3)), vehicle)])
        if mount.tracks_body and has_gimbal:
            self._add_advice("a camera's gimbal must be steered, so most frames are taken twice; remove the Gimbal")
        elif mount.tracks_body and not (camera.startswith(PREFIX) or self._sensors[vehicle].turns):
            self._add_advice("a camera has no gimbal, so it is levelled before each frame, which is slower")

    def _read_pose(self, vehicle: str, camera: str) -> tuple[FloatArray, tuple[float, float, float]]:
        """Return a built-in camera's position and attitude relative to the body."""
        calls = (
            self._client.start("simGetCameraInfo", camera, vehicle),
            self._client.start("simGetVehiclePose", vehicle),
        )
        camera_pose, body = calls[0].result()["pose"], calls[1].result()
        axes = to_rotation_matrix(body["orientation"])
        offset = (to_array(camera_pose["position"]) - to_array(body["position"])) @ axes
        return offset, to_euler_angles(axes.T @ to_rotation_matrix(camera_pose["orientation"]))

    def _call_each(self, method: str, rows: Sequence[tuple]) -> None:
        try:
            self._client.call_each(method, rows)
        except RpcError as error:
            raise SkysweepError(f"{error}; expected AirSim 1.8, Colosseum or Cosys-AirSim") from None

    def _add_advice(self, advice: str) -> None:
        if advice not in self.advice:
            self.advice.append(advice)


def _list_candidates(settings: SettingsFile, vehicle: str, name: str, imager: Imager) -> list[ImageRequest]:
    """Return the camera generated for `imager`, then those generated for similar imagers, then the built-in ones."""
    kind, sections = get_image_type(imager), settings.vehicle(vehicle).Cameras
    generated = [
        (camera != PREFIX + name, not _has_same_optics(capture, imager), abs(capture.Width - imager.width), camera)
        for camera, section in sections.items()
        for capture in section.CaptureSettings
        if camera.startswith(PREFIX) and capture.ImageType == kind
        if camera == PREFIX + name or imager.kind == "boxes" or capture.Width >= imager.width
    ]
    cameras = [*(camera for *_, camera in sorted(generated)), *_BUILT_IN]
    return [ImageRequest(camera, kind, settings.get_capture(vehicle, camera, kind).FOV_Degrees) for camera in cameras]


def _has_same_optics(capture: CaptureSection, imager: Imager) -> bool:
    """Return whether the field of view can stay as it is, so that another client's frames are unaffected."""
    return (capture.FOV_Degrees, capture.Width * imager.height) == (imager.fov_deg, capture.Height * imager.width)


def _get_half_tangent(fov_deg: float) -> float:
    return math.tan(math.radians(fov_deg) / 2)
