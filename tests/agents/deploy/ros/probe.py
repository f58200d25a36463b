"""A ROS program that plays a vehicle for `fly --ros`, with messages written by hand. It prints what was commanded.

The vehicle hovers at 6 m and faces east. Its depth camera is wider and finer than the policy's, and is in millimetres.
"""

import json

import numpy as np
import rclpy
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image

rclpy.init()
node, commands, publishers, seconds = rclpy.create_node("probe"), [], {}, 100
node.create_subscription(TwistStamped, "/autopilot/cmd_vel", commands.append, 10)


def publish_message(topic, message, stamp):
    if topic not in publishers:
        publishers[topic] = node.create_publisher(type(message), topic, 1)
    if stamp:
        message.header.stamp = Time(sec=stamp)
    publishers[topic].publish(message)


def advance_clock(goal, near_left=False, depth_age=0, goal_frame="odom", is_covered=False, roll=0.0):
    """Advance the clock by one second, and return the command with that stamp."""
    global seconds
    seconds += 1
    odometry, goal_pose, depth = Odometry(), PoseStamped(), np.full((96, 128), 30_000, "<u2")
    odometry.header.frame_id, odometry.pose.pose.position.z, goal_pose.header.frame_id = "odom", 6.0, goal_frame
    goal_pose.pose.position.x, goal_pose.pose.position.y = goal
    depth[:, :16], depth[:, 52:60] = 600, 4000 if near_left else 30_000  # the first lies outside the policy's view
    depth *= not is_covered
    odometry.pose.pose.orientation.x = roll / 2
    image = Image(width=128, height=96, step=256, encoding="16UC1", data=depth.tobytes())
    info = CameraInfo(width=128, height=96, k=[32.0, 0, 63.5, 0, 32, 47.5, 0, 0, 1])
    while not commands or commands[-1].header.stamp.sec != seconds:
        publish_message("/odom", odometry, seconds)
        publish_message("/goal_pose", goal_pose, seconds)
        publish_message("/stereo/camera_info", info, seconds)
        if depth_age is not None:
            publish_message("/stereo/depth", image, seconds - depth_age)
        publish_message("/clock", Clock(clock=Time(sec=seconds)), None)
        rclpy.spin_once(node, timeout_sec=0.2)
    return get_latest_command()


def get_latest_command():
    twist = commands[-1].twist
    return [twist.linear.x, twist.linear.y, twist.linear.z, twist.angular.z]


def wait_for_motion(*goal, **options):
    while not any(advance_clock(goal, **options)):
        pass
    return advance_clock(goal, **options)


results = {
    "east": wait_for_motion(30.0, 0.0),
    "north": wait_for_motion(0.0, 30.0),
    "near left": wait_for_motion(30.0, 0.0, near_left=True),
}
faults = {"late": {"depth_age": 1}, "silent": {"depth_age": None}, "frame": {"goal_frame": "map"}}
for name, fault in (faults | {"covered": {"is_covered": True}}).items():
    results[name] = [advance_clock((30.0, 0.0), **fault) for _ in range(2)][-1]
    wait_for_motion(30.0, 0.0)
while any(get_latest_command()):  # every topic falls silent, the clock too
    rclpy.spin_once(node, timeout_sec=0.2)
wait_for_motion(30.0, 0.0)
advance_clock((30.0, 0.0), roll=0.2)
advance_clock((30.0, 0.0), roll=0.2)
results["unknown mount"] = advance_clock((30.0, 0.0))
print(json.dumps(results | {"frame_id": commands[-1].header.frame_id}))
