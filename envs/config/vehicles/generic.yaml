# The `arducopter` airframe under a faster controller, with limits near PX4's defaults in offboard mode.
base: arducopter
action_delay_s: 0
controller:
  max_acceleration_mps2: [8, 4]
  max_jerk_mps3: [16, 16]
  max_climb_mps: [3, 1.5]
  velocity_gain: [2, 4]
  velocity_integral_gain: [0.4, 2]
  max_tilt_deg: 45
  attitude_gain: 6.5
  heading_gain: 0
  max_heading_rate_dps: 200
  rate_gain: [18, 18, 6]
