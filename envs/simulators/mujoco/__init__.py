"""The `mujoco` simulator: the embedded physics, with camera frames from MuJoCo's renderer."""
