"""ROS 2 nodes, through the user's own `rclpy`. `coordinate_frames` and `path_follower` do not import it."""
