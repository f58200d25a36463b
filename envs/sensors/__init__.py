"""Sensors: all that a policy observes. Each is handed its own UAV's readings, and no other's."""

from ..config.specs import Spec
from ..readings import Imager, Rays
from .base import Own, Sensor
from .body_frame import BodyMotionSensor, GateSensor
from .cameras import BoundingBoxSensor, ColourCamera, DepthCamera, GreyCamera
from .motion import ClockSensor, CompassSensor, GoalSensor, ImuSensor, PositionSensor, VelocitySensor
from .radio import RadioSensor, SightSensor
from .ranges import LidarSensor, RangeSensor

SENSORS: dict[str, type[Sensor]] = {
    "grey": GreyCamera,
    "colour": ColourCamera,
    "depth": DepthCamera,
    "box": BoundingBoxSensor,
    "sight": SightSensor,
    "lidar": LidarSensor,
    "range": RangeSensor,
    "imu": ImuSensor,
    "compass": CompassSensor,
    "velocity": VelocitySensor,
    "position": PositionSensor,
    "goal": GoalSensor,
    "clock": ClockSensor,
    "radio": RadioSensor,
    "body_motion": BodyMotionSensor,
    "gates": GateSensor,
}

__all__ = ["SENSORS", "Imager", "Own", "Rays", "Sensor", "Spec"]
