"""A mock autopilot with a ROS depth camera, for `fly --mavlink --ros`. It prints the velocity for each image."""

import json
import runpy
import time
from pathlib import Path

import numpy as np
import rclpy
from sensor_msgs.msg import Image

mock = runpy.run_path(str(Path(__file__).parents[3] / "envs/mavlink/mock_autopilot.py"))
autopilot = mock["MockAutopilot"]("ardupilot", 14550)
autopilot.enter_external_mode()
rclpy.init()
node = rclpy.create_node("camera")
publisher, velocities = node.create_publisher(Image, "depth/image_raw", 1), {}
for name, depth_m, should_move in (("open", np.inf, True), ("covered", np.nan, False)):
    image = Image(width=32, height=24, step=128, encoding="32FC1", data=np.full((24, 32), depth_m, "<f4").tobytes())
    while any(autopilot.velocity) != should_move:
        image.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(image)
        autopilot.step(0.05)
        time.sleep(0.05)
    velocities[name] = autopilot.velocity
print(json.dumps(velocities))
