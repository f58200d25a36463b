"""What learns: FF-PPO, the YOLO detector and the planners."""
