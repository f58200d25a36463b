"""Handlers of the calls that use a vehicle's cameras: images and detections."""

import fnmatch
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from ......core.arrays import ByteArray
from .....geometry.primitives import CENTRE, HALF
from .....rendering.camera import Camera
from ...protocol.messages import INFRARED, SCENE, SEGMENTATION
from ...protocol.poses import (
    FLIP,
    Struct,
    make_pose,
    make_quaternion,
    make_rotation_matrix,
    make_vector,
    to_euler_angles,
)
from .. import image_types
from ..camera_state import CAMERA_ALIASES, CameraState
from ..service import Service, delay_result, rpc_method
from ..simulation_state import CallError
from ..vehicle_state import VehicleState, get_attitude


class CameraHandlers(Service):
    def _resolve_camera(self, camera: str, name: str) -> tuple[VehicleState, str]:
        vehicle = self.get_sim_vehicle(name)
        return vehicle, camera if camera in vehicle.cameras else CAMERA_ALIASES.get(camera, camera)

    def _get_camera_state(self, camera: str, name: str) -> CameraState:
        vehicle, camera = self._resolve_camera(camera, name)
        if camera not in vehicle.cameras:
            raise CallError(f"{vehicle.name} has no camera '{camera}' (AirSim itself would crash here)")
        return vehicle.cameras[camera]

    def _build_camera(self, vehicle: VehicleState, camera: str, image_type: int) -> Camera:
        state, body = self._get_camera_state(camera, vehicle.name), self.level.get_rendered_body(vehicle)
        capture = self.level.settings.get_capture(vehicle.name, camera, image_type)
        axes = make_rotation_matrix(get_attitude(body))
        eye, fov_deg = body[:3] + FLIP * (axes @ state.offset), state.fov_deg or capture.FOV_Degrees
        return Camera(
            eye, int(capture.Width), int(capture.Height), fov_deg, to_euler_angles(axes @ state.relative_axes)
        )

    @rpc_method("simGetCameraInfo")
    def get_camera_info(self, camera_name: str, name: str) -> Struct:
        vehicle, camera_name = self._resolve_camera(camera_name, name)
        camera = self._build_camera(vehicle, camera_name, SCENE)
        zoom = 1 / math.tan(math.radians(camera.fov_deg) / 2)
        # Unreal's reversed-depth projection with its near plane at 10 cm, in AirSim's axes.
        matrix = [[0, zoom, 0, 0], [0, 0, -zoom * camera.width / camera.height, 0], [0, 0, 0, 10], [-1, 0, 0, 0]]
        return {
            "pose": make_pose(vehicle.to_local(camera.eye), camera.attitude),
            "fov": float(camera.fov_deg),
            "proj_mat": {"matrix": np.array(matrix, float).tolist()},
        }

    @rpc_method("simSetCameraPose")
    def set_camera_pose(self, camera: str, new_pose: Struct, name: str) -> None:
        self._get_camera_state(camera, name).set_pose(new_pose)

    @rpc_method("simSetCameraFov")
    def set_fov(self, camera: str, degrees: float, name: str) -> None:
        if not 0 < degrees < 180:
            raise CallError(f"expected a field of view between 0 and 180 degrees, got {degrees}")
        self._get_camera_state(camera, name).fov_deg = degrees

    @rpc_method("simGetImages")
    def get_images(self, requests: list[Struct], name: str) -> Any:
        return delay_result(
            self.level.faults.render_delay_s, [self._capture_image(request, name) for request in requests]
        )

    @rpc_method("simGetImage")
    def get_png(self, camera: str, image_type: int, name: str) -> Any:
        request = {"camera_name": camera, "image_type": image_type, "pixels_as_float": False, "compress": True}
        return delay_result(self.level.faults.render_delay_s, self._capture_image(request, name)["image_data_uint8"])

    def _capture_image(self, request: Struct, name: str) -> Struct:
        vehicle, camera_name = self._resolve_camera(request["camera_name"], name)
        reply = self.dialect.create_default("Image") | request | {"time_stamp": self.level.now_ns}
        if camera_name not in vehicle.cameras:
            return reply | {"message": f"{vehicle.name} has no camera '{camera_name}'"}
        camera = self._build_camera(vehicle, camera_name, request["image_type"])
        reply["camera_position"] = make_vector(vehicle.to_local(camera.eye))
        reply["camera_orientation"] = make_quaternion(*camera.attitude)
        if self.level.should_drop_frame():
            return reply
        return (
            reply
            | {"width": camera.width, "height": camera.height}
            | self._encode_pixels(request, camera, vehicle.name)
        )

    def _encode_pixels(self, request: Struct, camera: Camera, viewer: str) -> Struct:
        kind, as_float = request["image_type"], request["pixels_as_float"]
        if kind in image_types.DEPTH_TYPES:
            values = image_types.render_depth(camera, self.level.get_visible_solids(viewer)[1], kind)
            if as_float:
                return {"image_data_float": values.ravel().tolist()}
            frame = np.dstack([np.rint(255 * np.minimum(values, 1)).astype(np.uint8)] * 3)
        else:
            frame = self._render_image(kind, camera, viewer)
        if as_float:
            return {"image_data_float": (frame[..., 0].ravel() / 255).tolist()}
        if not request["compress"]:
            return {"image_data_uint8": Image.fromarray(frame).tobytes("raw", "BGR" if self.dialect.bgr else "RGB")}
        Image.fromarray(frame).save(png := io.BytesIO(), "PNG")
        return {"image_data_uint8": png.getvalue()}

    def _render_image(self, kind: int, camera: Camera, viewer: str) -> ByteArray:
        names, solids = self.level.get_visible_solids(viewer)
        if kind == SCENE:
            return camera.picture(solids, self.level.look)
        if kind not in (SEGMENTATION, INFRARED):
            raise CallError(
                f"sim serve renders Scene, the three depths, Segmentation and Infrared, but not type {kind}"
            )
        object_ids = np.array([self.level.get_segmentation_id(name) for name in names], int)
        ids = image_types.render_object_ids(camera, solids, object_ids, self.level.get_segmentation_id("Ground"))
        return image_types.PALETTE[ids] if kind == SEGMENTATION else np.dstack([ids] * 3)

    @rpc_method("simAddDetectionFilterMeshName")
    def add_filter(self, camera: str, image_type: int, pattern: str, name: str) -> None:
        self._get_camera_state(camera, name).patterns.setdefault(image_type, []).append(pattern.lower())

    @rpc_method("simClearDetectionMeshNames")
    def clear_filters(self, camera: str, image_type: int, name: str) -> None:
        self._get_camera_state(camera, name).patterns.pop(image_type, None)

    @rpc_method("simSetDetectionFilterRadius")
    def set_radius(self, camera: str, image_type: int, radius_cm: float, name: str) -> None:
        self._get_camera_state(camera, name).radius_m[image_type] = radius_cm / 100

    @rpc_method("simGetDetections")
    def get_detections(self, camera_name: str, image_type: int, name: str) -> list[Struct]:
        state = self._get_camera_state(camera_name, name)
        vehicle, camera_name = self._resolve_camera(camera_name, name)
        camera = self._build_camera(vehicle, camera_name, image_type)
        names, solids = self.level.get_visible_solids(vehicle.name)
        lowered = [item.lower() for item in names]
        matching = {item for pattern in state.patterns.get(image_type, ()) for item in fnmatch.filter(lowered, pattern)}
        return [
            {"name": names[row], "geo_point": self.level.to_geo_point(solids[row, CENTRE:HALF])} | found
            for row, item in enumerate(lowered)
            if item in matching
            and math.dist(solids[row, CENTRE:HALF], camera.eye) <= state.radius_m.get(image_type, 200)
            and (found := image_types.detect_object(camera, solids, row))
        ]
