"""MAVLink to an ArduPilot or PX4 multirotor, for the `ardupilot` simulator and for `fly`. It needs no Numba."""
