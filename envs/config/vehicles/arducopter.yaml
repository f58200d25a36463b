# A 1.5 kg quadrotor under ArduCopter in GUIDED mode. The limits are ArduCopter's defaults, and the gains and the delay
# are fitted to a log of version 4.7 flying this airframe. The rotors are in ArduPilot's order for an X.
mass_kg: 1.5
inertia_kgm2: [0.02, 0.02, 0.036]
radius_m: 0.35
rotors:
  - {at: [0.16, 0.16], clockwise: false}
  - {at: [-0.16, -0.16], clockwise: false}
  - {at: [0.16, -0.16], clockwise: true}
  - {at: [-0.16, 0.16], clockwise: true}
max_thrust_n: 9.0
thrust_expo: 0.65
torque_per_thrust_m: 0.02
motor_lag_s: 0.03
linear_drag: [0.15, 0.15, 0.15]
quadratic_drag: [0.015, 0.015, 0.06]
action_delay_s: 0.035
physics_step_s: 0.025
controller:
  max_acceleration_mps2: [2.5, 1]
  max_jerk_mps3: [4.8, 4.7]
  max_climb_mps: [2.5, 1.5]
  velocity_gain: [2.4, 5]
  velocity_integral_gain: [3, 5]
  max_tilt_deg: 30
  attitude_gain: 5.9
  heading_gain: 4.8
  max_heading_rate_dps: 60
  rate_gain: [18, 18, 1.3]
  max_yaw_acceleration_rad_s2: 5.5
