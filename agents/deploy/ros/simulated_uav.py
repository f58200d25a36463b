"""One simulated UAV's topics: its sensors out, and its commands in."""

from typing import Any

import numpy as np
from geometry_msgs.msg import TwistStamped
from numpy.typing import NDArray
from sensor_msgs.msg import Joy

from ....core.arrays import FloatArray
from ....envs.actions import Action, Command, ControlMode, OwnState
from ....envs.config.scene_config import Site
from ....envs.config.specs import Spec
from ....envs.geometry.transforms import to_world
from ....envs.readings import ATTITUDE, Imager, Reading
from ....envs.scene.scenario import Scenario
from ....envs.sensors.sensor_set import SensorSet
from ....envs.simulators.airsim.protocol.poses import to_euler_angles
from ....envs.state import State
from ..onboard.sensor_input import CameraMount
from . import message_conversion
from .coordinate_frames import convert_setpoint, swap_north_east
from .node import RosNode

_VELOCITY_LIMITS = np.array([20.0, 20.0, 20.0, 360.0])  # in m/s and degrees a second


class RawAction(Action):
    """Setpoints as they arrive, with a velocity's yaw rate in degrees a second. The pilot keeps the altitude band."""

    control_mode: ControlMode
    """That of the scenario's action."""
    size: int
    """The number of values in a setpoint."""
    yaw: bool
    """The simulator can turn."""

    @classmethod
    def from_scenario(cls, scenario: Scenario, can_turn: bool) -> RawAction:
        size = len(scenario.vehicle.rotors) if scenario.action.mode == ControlMode.MOTOR else 4
        return cls(control_mode=scenario.action.mode, size=size, yaw=can_turn)

    @property
    def mode(self) -> ControlMode:
        return self.control_mode

    @property
    def turns(self) -> bool:
        return self.yaw

    def spec(self) -> Spec:
        return Spec((self.size,))

    def compute_command(self, action: NDArray[Any], own: OwnState, site: Site) -> Command:
        if self.mode != ControlMode.VELOCITY:
            return Command(mode=self.mode, setpoint=action.astype(float))
        return Command(action[..., :3].astype(float), action[..., 3].astype(float) if self.yaw else None)

    def make_command(self, action: NDArray[Any], own: OwnState, site: Site) -> Command:
        return self.compute_command(action, own, site)


class SimulatedUav:
    """`scenario` is its group's, and `sources` gives each of that scenario's sensors' names in a `Reading`."""

    def __init__(
        self, link: RosNode, index: int, prefix: str, scenario: Scenario, sources: dict[str, str], colour_px: int
    ) -> None:
        self.index, self.prefix, self._mode, vehicle = index, prefix, scenario.action.mode, scenario.vehicle
        onboard = SensorSet(scenario.sensors, scenario)  # whose names a bundle's topics have
        self._sensors = onboard.asks(colour_px)
        self._reading_names = {onboard.sources[name]: source for name, source in sources.items()}
        self.inputs = [link.subscribe(TwistStamped, prefix + message_conversion.VELOCITY)]
        self._neutral: FloatArray = np.zeros(4)
        if self._mode != ControlMode.VELOCITY:
            self.inputs.insert(0, link.subscribe(Joy, prefix + message_conversion.get_setpoint_topic(self._mode)))
            self._neutral[3] = vehicle.hover_thrust
        if self._mode == ControlMode.MOTOR:
            self._neutral = np.full(len(vehicle.rotors), vehicle.hover_command)

    def find_command(self, oldest_s: float) -> Any:
        """Return the command that arrived last, of those stamped `oldest_s` or later."""
        sources = [
            source
            for source in self.inputs
            if source.message is not None and message_conversion.get_stamp_s(source.message) > oldest_s - 1e-6
        ]
        return max(sources, key=lambda source: source.received_at).message if sources else None

    def is_commanded_to_move(self, oldest_s: float) -> bool:
        return not np.array_equal(self.read_setpoint(oldest_s, 0.0), self._neutral)

    def read_setpoint(self, oldest_s: float, yaw: float) -> FloatArray:
        """Return the `RawAction`'s values. Without a valid command they are zero velocity, or hover thrust."""
        command, setpoint = self.find_command(oldest_s), self._neutral
        if isinstance(command, Joy) and len(command.axes) == len(self._neutral):
            setpoint = convert_setpoint(self._mode, np.array(command.axes, float))
        elif command is not None and self._mode == ControlMode.VELOCITY:
            velocity = message_conversion.to_array(command.twist.linear)
            is_in_body_frame = command.header.frame_id == message_conversion.BODY
            velocity = to_world(velocity * (1, -1, 1), yaw) if is_in_body_frame else swap_north_east(velocity)
            if np.isfinite(setpoint := np.append(velocity, -np.degrees(command.twist.angular.z))).all():
                setpoint = setpoint.clip(-_VELOCITY_LIMITS, _VELOCITY_LIMITS)
        return setpoint if np.isfinite(setpoint).all() else self._neutral

    def make_messages(self, state: State, reading: Reading, now_s: float) -> dict[str, Any]:
        """Return its messages by topic, without the prefix."""
        uav, messages = self.index, {}
        if state.has_goals:
            header = message_conversion.make_header(now_s, message_conversion.WORLD)
            messages[message_conversion.GOAL] = message_conversion.make_pose(header, state.goals[0, uav])
        odometry, imu = message_conversion.make_odometry_and_imu(now_s, state.position[0, uav], state.motion[0, uav])
        messages |= {message_conversion.ODOMETRY: odometry, message_conversion.IMU: imu}
        for name, imager in self._sensors.cameras.items():
            if imager.kind != "boxes":
                frame = reading[self._reading_names.get(name, name)][0, uav]
                messages |= _make_camera_messages(name, imager, frame, state.motion[0, uav], now_s)
        for name, rays in self._sensors.rays.items():
            header, ranges = message_conversion.make_header(now_s, name), reading[self._reading_names[name]][0, uav]
            messages[message_conversion.get_rays_topic(name, rays)[1]] = message_conversion.make_scan(
                header, ranges, rays
            )
        return messages


def _make_camera_messages(
    name: str, imager: Imager, frame: NDArray[Any], motion: FloatArray, now_s: float
) -> dict[str, Any]:
    header = message_conversion.make_header(now_s, f"{name}_optical_frame")
    image, info = message_conversion.make_image_and_info(header, frame, imager)
    axes = CameraMount(imager.stabilised).compute_axes(motion[ATTITUDE : ATTITUDE + 3], imager)
    header = message_conversion.make_header(now_s, message_conversion.WORLD)
    topic = message_conversion.get_image_topic(name)
    return {
        message_conversion.get_orientation_topic(name): message_conversion.make_camera_orientation(
            header, to_euler_angles(axes)
        ),
        message_conversion.get_info_topic(topic): info,
        topic: image,
    }
