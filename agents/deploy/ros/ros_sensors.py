"""A bundle's cameras and range finders on ROS topics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import QuaternionStamped
from numpy.typing import NDArray
from sensor_msgs.msg import CameraInfo, Image, Range

from ....core.arrays import FloatArray
from ....envs.readings import Imager, Sensors
from ....envs.simulators.airsim.protocol.poses import make_rotation_matrix
from ..onboard.sensor_input import CameraAdapter, SensorOptions, UnusableInputError, check_ranges, normalise_ranges
from . import message_conversion, sensor_conversion
from .coordinate_frames import read_attitude
from .node import RosNode


class _RosCamera:
    def __init__(
        self, link: RosNode, name: str, imager: Imager, options: SensorOptions, log: Callable[[str], object]
    ) -> None:
        self._link, self._is_depth = link, imager.kind == "depth"
        self.images = link.subscribe(Image, message_conversion.get_image_topic(name))
        self._infos = link.subscribe(CameraInfo, message_conversion.get_info_topic(self.images.topic))
        mount, topic = options.get_mount(name), message_conversion.get_orientation_topic(name)
        self.orientations = None if mount else link.subscribe(QuaternionStamped, topic, history=64)
        self._adapter = CameraAdapter(self.images.topic, imager, mount, options, log)

    def read_frame(self, get_attitude: Callable[[float], FloatArray]) -> NDArray[Any]:
        image = self.images.message
        pixels = sensor_conversion.decode_image(self.images.topic, image, self._is_depth)
        intrinsics = sensor_conversion.read_intrinsics(image, self._infos.message)
        return self._adapter.convert_image(
            pixels, intrinsics, get_attitude(self._link.age(self.images)), self._read_axes()
        )

    def _read_axes(self) -> FloatArray | None:
        if self.orientations is None or self.orientations.message is None:
            return None
        message = self.orientations.find_nearest(message_conversion.get_stamp_s(self.images.message))
        attitude = read_attitude(message_conversion.to_array(message.quaternion, "xyzw"))
        if not np.isfinite(attitude).all():
            raise UnusableInputError(f"{self.orientations.topic} is not a unit quaternion")
        return make_rotation_matrix(attitude)


class RosSensors:
    """A `SensorSource`."""

    def __init__(self, link: RosNode, sensors: Sensors, options: SensorOptions, log: Callable[[str], object]) -> None:
        self._link, self._rays, self._options = link, sensors.rays, options
        self._cameras = {name: _RosCamera(link, name, imager, options, log) for name, imager in sensors.cameras.items()}
        self._scans = {
            name: link.subscribe(*message_conversion.get_rays_topic(name, rays)) for name, rays in sensors.rays.items()
        }
        for camera in self._cameras.values():
            if camera.orientations:
                log(f"the UAV will hold once it tilts, without --camera-mount or {camera.orientations.topic}")

    @property
    def inputs(self) -> list[Any]:
        """The topics that must be fresh. A camera's orientation is one of them once it has been published."""
        cameras = self._cameras.values()
        orientations = [camera.orientations for camera in cameras if camera.orientations and camera.orientations.recent]
        return [*(camera.images for camera in cameras), *self._scans.values(), *orientations]

    def read_raw(self, get_attitude: Callable[[float], FloatArray]) -> dict[str, NDArray[Any]]:
        self._link.run_pending_callbacks()
        if problem := self._link.find_stale_input(self.inputs, self._options.max_age_s):
            raise UnusableInputError(problem)
        frames = {name: camera.read_frame(get_attitude) for name, camera in self._cameras.items()}
        return frames | {name: self._read_ranges(name) for name in self._scans}

    def _read_ranges(self, name: str) -> FloatArray:
        source, rays = self._scans[name], self._rays[name]
        if isinstance(message := source.message, Range):
            ranges = normalise_ranges(message.range, message.min_range, min(message.max_range or np.inf, rays.range_m))
        else:
            ranges = sensor_conversion.read_rays(source.topic, message, rays)
        return check_ranges(source.topic, ranges, self._options.max_invalid_fraction)
