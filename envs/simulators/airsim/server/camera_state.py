"""A camera attached to a vehicle. As in Unreal, none of this state is restored by `reset`."""

import math
from dataclasses import dataclass, field

from .....core.arrays import FloatArray
from ..protocol.poses import Struct, make_rotation_matrix, to_array, to_euler_angles, to_rotation_matrix
from ..protocol.settings_file import PoseSection, SettingsFile

_BUILT_IN = {
    "front_center": PoseSection(X=0.46),
    "front_right": PoseSection(X=0.46, Y=0.125),
    "front_left": PoseSection(X=0.46, Y=-0.125),
    "bottom_center": PoseSection(Pitch=-90),
    "back_center": PoseSection(X=-0.46, Yaw=180),
}
CAMERA_ALIASES = {str(index): name for index, name in enumerate(_BUILT_IN)} | dict.fromkeys(("", "fpv"), "front_center")


@dataclass
class CameraState:
    offset: FloatArray  # forward, right and down from the body's centre
    relative_axes: FloatArray  # the rotation from the camera's axes to the body's
    gimbal_angles: list[float | None]  # the world roll, pitch and yaw that the gimbal holds
    stabilisation: float
    fov_deg: float | None = None  # set by a call, for every image type
    patterns: dict[int, list[str]] = field(default_factory=dict)  # detection filters, by image type
    radius_m: dict[int, float] = field(default_factory=dict)

    @property
    def has_free_axis(self) -> bool:
        """Return whether the gimbal's attitude depends on the body's past attitudes."""
        return self.stabilisation > 0 and (self.stabilisation < 1 or None in self.gimbal_angles)

    def set_pose(self, new_pose: Struct) -> None:
        self.offset, axes = to_array(new_pose["position"]), to_rotation_matrix(new_pose["orientation"])
        if self.stabilisation:
            self.gimbal_angles = list(to_euler_angles(axes))
        else:
            self.relative_axes = axes

    def update_gimbal(self, body_axes: FloatArray) -> None:
        """Overwrite the held angles of the world attitude, once per game tick. A free angle accumulates the error."""
        current_angles = to_euler_angles(body_axes @ self.relative_axes)
        angles = (
            current if held is None else current + (held - current) * self.stabilisation
            for current, held in zip(current_angles, self.gimbal_angles, strict=True)
        )
        self.relative_axes = body_axes.T @ make_rotation_matrix(angles)


def create_cameras(settings: SettingsFile, vehicle: str) -> dict[str, CameraState]:
    cameras = {}
    for name, section in (_BUILT_IN | settings.vehicle(vehicle).Cameras).items():
        gimbal = settings.get_gimbal(vehicle, name)
        angles = [None if angle is None else math.radians(angle) for angle in gimbal.angles_deg]
        axes = make_rotation_matrix(section.attitude)
        cameras[name] = CameraState(section.position, axes, angles, min(max(gimbal.Stabilization, 0), 1))
    return cameras
