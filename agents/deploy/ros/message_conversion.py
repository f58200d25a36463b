"""Topic names, and conversions between standard ROS messages and arrays."""

import array
import math
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, QuaternionStamped, Twist, TwistStamped, Vector3
from nav_msgs.msg import MapMetaData, OccupancyGrid, Odometry
from numpy.typing import NDArray
from sensor_msgs.msg import CameraInfo, Image, Imu, Joy, LaserScan, Range
from std_msgs.msg import Header

from ....core.arrays import BoolArray, FloatArray
from ....envs.config.control_mode import ControlMode
from ....envs.readings import Imager, Rays
from ..onboard.images import get_intrinsics
from .coordinate_frames import RosMotion, convert_setpoint, make_orientation, swap_north_east

ODOMETRY, IMU, GOAL, VELOCITY, MAP, PATH, SCAN = "odom", "imu", "goal_pose", "cmd_vel", "map", "plan", "scan"
WORLD, BODY = "map", "base_link"  # frames
_ENCODINGS = {"grey": "mono8", "colour": "rgb8", "depth": "32FC1"}


def get_image_topic(name: str) -> str:
    return f"{name}/image_raw"


def get_info_topic(image_topic: str) -> str:
    """Return the `camera_info` topic in the images' namespace, as `image_transport` does."""
    return "".join(image_topic.rpartition("/")[:2]) + "camera_info"


def get_orientation_topic(camera_name: str) -> str:
    return f"{camera_name}/orientation"


def get_setpoint_topic(mode: ControlMode) -> str:
    return f"cmd_{mode.name.lower()}"


def get_rays_topic(name: str, rays: Rays) -> tuple[Any, str]:
    """Return the message type and the topic."""
    if len(rays.bearings_deg) == 1:
        return Range, f"{name}/range"
    return LaserScan, SCAN if name == "lidar" else f"{name}/{SCAN}"


def make_header(seconds: float, frame: str) -> Header:
    seconds_part, nanoseconds = divmod(round(seconds * 1e9), 10**9)
    return Header(stamp=Time(sec=seconds_part, nanosec=nanoseconds), frame_id=frame)


def get_stamp_s(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def to_array(part: Any, names: str = "xyz") -> FloatArray:
    return np.array([getattr(part, name) for name in names])


def _make_vector(kind: Any, numbers: FloatArray) -> Any:
    return kind(**dict(zip("xyzw", map(float, numbers), strict=False)))


def make_pose(header: Header, position: FloatArray) -> PoseStamped:
    return PoseStamped(header=header, pose=Pose(position=_make_vector(Point, swap_north_east(position))))


def read_position(pose: Pose) -> FloatArray:
    return swap_north_east(to_array(pose.position))


def make_twist(header: Header, velocity: FloatArray, yaw_rate_dps: float) -> TwistStamped:
    angular = Vector3(z=0.0 - math.radians(yaw_rate_dps))
    return TwistStamped(
        header=header, twist=Twist(linear=_make_vector(Vector3, swap_north_east(velocity)), angular=angular)
    )


def make_setpoint(header: Header, mode: ControlMode, setpoint: FloatArray) -> Joy:
    return Joy(header=header, axes=array.array("f", convert_setpoint(mode, setpoint).tolist()))


def make_camera_orientation(header: Header, attitude: tuple[float, float, float]) -> QuaternionStamped:
    return QuaternionStamped(header=header, quaternion=_make_vector(Quaternion, make_orientation(attitude)))


def make_odometry_and_imu(seconds: float, position: FloatArray, motion: FloatArray) -> tuple[Odometry, Imu]:
    ros_motion = RosMotion.from_motion(motion)
    odometry = Odometry(header=make_header(seconds, WORLD), child_frame_id=BODY)
    orientation, rates = _make_vector(Quaternion, ros_motion.orientation), _make_vector(Vector3, ros_motion.rates)
    odometry.pose.pose = Pose(position=_make_vector(Point, swap_north_east(position)), orientation=orientation)
    odometry.twist.twist = Twist(linear=_make_vector(Vector3, ros_motion.velocity), angular=rates)
    specific_force = _make_vector(Vector3, ros_motion.acceleration)
    return odometry, Imu(
        header=make_header(seconds, BODY),
        orientation=orientation,
        angular_velocity=rates,
        linear_acceleration=specific_force,
    )


def read_motion(odometry: Odometry, imu: Imu | None = None) -> FloatArray:
    """Return a row of `Reading.motion`. Without `imu`, the specific force is NaN."""
    ros_motion, specific_force = odometry.twist.twist, to_array(imu.linear_acceleration) if imu else np.full(3, np.nan)
    orientation = to_array(odometry.pose.pose.orientation, "xyzw")
    return RosMotion(orientation, to_array(ros_motion.linear), to_array(ros_motion.angular), specific_force).to_motion()


def make_image_and_info(header: Header, frame: NDArray[Any], imager: Imager) -> tuple[Image, CameraInfo]:
    size, (focal, _, x, y) = {"width": imager.width, "height": imager.height}, get_intrinsics(imager)
    if imager.kind == "depth":  # zero would mean an invalid pixel
        frame = np.where(frame >= np.float32(imager.range_m), np.inf, np.where(frame > 0, frame, -np.inf)).astype("<f4")
    data = array.array("B", frame.tobytes())
    image = Image(header=header, encoding=_ENCODINGS[imager.kind], step=len(data) // imager.height, data=data, **size)
    projection = np.array([[focal, 0, x, 0], [0, focal, y, 0], [0, 0, 1, 0]])
    matrices = {"k": projection[:, :3].ravel(), "r": np.eye(3).ravel(), "p": projection.ravel()}
    return image, CameraInfo(header=header, distortion_model="plumb_bob", d=[0.0] * 5, **matrices, **size)


def make_scan(header: Header, ranges: FloatArray, rays: Rays) -> LaserScan | Range:
    """A LaserScan has evenly spaced beams, so other rays are resampled to 720."""
    ranges = np.where(ranges > 0, ranges, -np.inf)  # zero would mean an invalid reading
    if len(ranges) == 1:
        return Range(header=header, max_range=float(rays.range_m), range=float(ranges[0]))
    angles, ranges = -np.radians(rays.bearings_deg[::-1]), ranges[::-1]
    if np.ptp(np.diff(angles)) > 1e-6:
        even = np.linspace(angles.min(), angles.max(), 720)
        angles, ranges = even, ranges[np.abs(even[:, None] - angles).argmin(axis=1)]
    first, second, last = (angles[[0, 1, -1]] - math.tau * round(angles.mean() / math.tau)).tolist()
    span = {"angle_min": first, "angle_max": last, "angle_increment": second - first}
    return LaserScan(header=header, range_max=float(rays.range_m), ranges=array.array("f", ranges.tolist()), **span)


def make_grid(header: Header, blocked: BoolArray) -> OccupancyGrid:
    """Return a grid of 1 m cells from the origin, with rows to the north and columns to the east."""
    info = MapMetaData(map_load_time=header.stamp, resolution=1.0, height=len(blocked), width=blocked.shape[1])
    return OccupancyGrid(header=header, info=info, data=array.array("b", (blocked * np.int8(100)).tobytes()))
