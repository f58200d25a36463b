"""What the nodes share: inputs with a maximum age, and a command output with a timeout."""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Joy

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....envs.config.control_mode import ControlMode
from . import message_conversion

RELIABLE = QoSProfile(depth=1)
LATEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)  # compatible with any publisher
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
POLL_S = 0.05
_REPEAT_S = 0.05  # autopilots leave their offboard mode when setpoints come slowly
_CLOCK_TIMEOUT_S = 2.0  # of wall time, after which ROS's clock counts as stopped
_RECENT_STEPS = 0.75  # an older message probably belongs to the previous step


class TopicBuffer:
    """The latest messages of one topic."""

    def __init__(self, node: Any, message_type: Any, topic: str, qos: QoSProfile, history: int) -> None:
        self.recent: deque[Any] = deque(maxlen=history)
        self.received_at = 0.0  # by `time.perf_counter`
        self.topic: str = node.create_subscription(message_type, topic, self._on_message, qos).topic_name

    def _on_message(self, message: Any) -> None:
        self.recent.append(message)
        self.received_at = time.perf_counter()

    @property
    def message(self) -> Any:
        return self.recent[-1] if self.recent else None

    def find_nearest(self, stamp_s: float) -> Any:
        """Return the stored message whose stamp is nearest to `stamp_s`, and of equals the latest."""
        return min(reversed(self.recent), key=lambda message: abs(message_conversion.get_stamp_s(message) - stamp_s))


class RosNode:
    """One node, whose callbacks run only inside `run_callback`."""

    def __init__(self, node: Any) -> None:
        self.node, self._executor, self._input_count = node, SingleThreadedExecutor(), 0
        self._executor.add_node(node)

    def subscribe(self, message_type: Any, topic: str, qos: QoSProfile = LATEST, history: int = 1) -> TopicBuffer:
        self._input_count += 1
        return TopicBuffer(self.node, message_type, topic, qos, history)

    def now(self) -> float:
        """Return ROS time in seconds, which is zero until a simulator's clock is published."""
        return self.node.get_clock().now().nanoseconds / 1e9

    def run_callback(self, timeout_s: float) -> None:
        """Run one callback, waiting at most `timeout_s` for it."""
        self._executor.spin_once(max(timeout_s, 0.0))

    def age(self, source: TopicBuffer) -> float:
        return math.inf if source.message is None else self.now() - message_conversion.get_stamp_s(source.message)

    def wait_for_inputs(self, inputs: Sequence[TopicBuffer], step_s: float) -> None:
        """Wait up to half a step for `inputs` to catch up with the clock, then run the pending callbacks."""
        deadline = time.monotonic() + step_s / 2
        while any(self.age(source) > _RECENT_STEPS * step_s for source in inputs) and time.monotonic() < deadline:
            self.run_callback(deadline - time.monotonic())
        self.run_pending_callbacks()

    def run_pending_callbacks(self) -> None:
        for _ in range(self._input_count + 1):
            self.run_callback(0)

    def find_stale_input(self, inputs: Sequence[TopicBuffer], max_age_s: float) -> str | None:
        """Return a message for the first input that is missing or older than `max_age_s`."""
        for source in inputs:
            if source.message is None:
                return f"no message received on {source.topic}"
            if abs(age := self.age(source)) > max_age_s:
                hint = "; with a simulator, add --ros-args -p use_sim_time:=true" * (abs(age) > 1e6)
                return f"{source.topic} is {'stale' if age > 0 else 'stamped in the future'}{hint}"
        return None


@contextlib.contextmanager
def open_node(name: str, arguments: Sequence[str]) -> Iterator[RosNode]:
    """`arguments` begin with `--ros-args`. Signals are left to the caller, which must stop the UAV first."""
    try:
        rclpy.init(args=[name, *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise SkysweepError(f"ROS did not start: {str(error).partition(', at ')[0].replace(os.linesep, ' ')}") from None
    with contextlib.ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        node = rclpy.create_node(name)
        stack.callback(node.destroy_node)
        yield RosNode(node)


class ControlInterface:
    """The odometry and goal subscriptions and the command publishers, all in the odometry's frame.

    The latest command is repeated with its stamp. A zero velocity replaces it on a timeout, or if ROS's clock stops.
    """

    def __init__(self, link: RosNode, mode: ControlMode = ControlMode.VELOCITY) -> None:
        self._link, self.odometry = link, link.subscribe(Odometry, message_conversion.ODOMETRY, history=64)
        self._goals = link.subscribe(PoseStamped, message_conversion.GOAL, RELIABLE)
        self._goal: FloatArray | None = None
        self._publisher = link.node.create_publisher(TwistStamped, message_conversion.VELOCITY, RELIABLE)
        self._mode = mode
        if mode != ControlMode.VELOCITY:
            topic = message_conversion.get_setpoint_topic(mode)
            self._setpoint_publisher = link.node.create_publisher(Joy, topic, RELIABLE)
        self._command: TwistStamped | Joy | None = None
        self._fresh_check_count: float = math.inf
        self._timeout_s = self._clock_s = self._clock_moved_at = 0.0
        link.node.create_timer(_REPEAT_S, self._republish, clock=Clock(clock_type=ClockType.STEADY_TIME))

    @property
    def frame(self) -> str:
        return self.odometry.message.header.frame_id if self.odometry.message else message_conversion.WORLD

    def find_frame_mismatch(self, source: TopicBuffer) -> str | None:
        """Return a message if `source` is not in the odometry's frame. No transform is looked up."""
        if (frame := source.message.header.frame_id) in ("", self.frame):
            return None
        return f"{source.topic} is in the frame '{frame}', but {self.odometry.topic} is in '{self.frame}'"

    def find_odometry_problem(self, max_age_s: float, step_s: float) -> str | None:
        """Call it once per step. Odometry that is too slow stays rejected, or the UAV would fly and hold in turn."""
        if problem := self._link.find_stale_input([self.odometry], max_age_s):
            self._fresh_check_count = 0
            return problem
        self._fresh_check_count += 1
        stamps = [message_conversion.get_stamp_s(message) for message in list(self.odometry.recent)[-2:]]
        if self._fresh_check_count > max_age_s / step_s + 1 or (len(stamps) == 2 and np.ptp(stamps) <= max_age_s):
            return None
        return f"{self.odometry.topic} is too slow for --max-age {max_age_s:g}; expected 10 Hz or more"

    def read_goal(self) -> tuple[FloatArray | None, str | None]:
        """Return north, east and up, or an error message. A z of 0, as RViz publishes, keeps the UAV's height."""
        if self._goals.message is None or self.odometry.message is None:
            return None, None
        if problem := self.find_frame_mismatch(self._goals):
            return None, problem
        if not np.isfinite(goal := message_conversion.read_position(self._goals.message.pose)).all():
            return None, f"{self._goals.topic} is not finite"
        if goal[2] == 0:
            is_same = self._goal is not None and (self._goal[:2] == goal[:2]).all()
            goal[2] = (
                self._goal[2] if self._goal is not None and is_same else self.odometry.message.pose.pose.position.z
            )
        self._goal = goal
        return goal.copy(), None

    def send_velocity(self, velocity: FloatArray, yaw_rate_dps: float, timeout_s: float) -> None:
        header = message_conversion.make_header(self._link.now(), self.frame)
        self._command, self._timeout_s = message_conversion.make_twist(header, velocity, yaw_rate_dps), timeout_s
        self._publisher.publish(self._command)

    def send_setpoint(self, setpoint: FloatArray, timeout_s: float) -> None:
        header = message_conversion.make_header(self._link.now(), message_conversion.BODY)
        self._command, self._timeout_s = message_conversion.make_setpoint(header, self._mode, setpoint), timeout_s
        self._setpoint_publisher.publish(self._command)

    def stop(self) -> None:
        self.send_velocity(np.zeros(3), 0, math.inf)

    def close(self) -> None:
        self.stop()
        self._publisher.wait_for_all_acked(Duration(seconds=1))

    def _republish(self) -> None:
        if (now_s := self._link.now()) != self._clock_s:
            self._clock_s, self._clock_moved_at = now_s, time.monotonic()
        if self._command is None:
            return
        has_stopped = time.monotonic() - self._clock_moved_at > max(_CLOCK_TIMEOUT_S, 2 * self._timeout_s)
        if has_stopped or abs(now_s - message_conversion.get_stamp_s(self._command)) > self._timeout_s:
            header = message_conversion.make_header(message_conversion.get_stamp_s(self._command), self.frame)
            self._publisher.publish(message_conversion.make_twist(header, np.zeros(3), 0))
        else:
            (self._setpoint_publisher if isinstance(self._command, Joy) else self._publisher).publish(self._command)
