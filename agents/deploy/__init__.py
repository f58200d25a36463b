"""Deployment: policy export, the onboard control loop, and its ROS 2 and MAVLink interfaces."""
