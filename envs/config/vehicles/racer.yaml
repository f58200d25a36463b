# The racing quadrotor for which the Split-S track's optimum was published, with a motor lag added.
mass_kg: 0.85
inertia_kgm2: [0.001, 0.001, 0.0017]
radius_m: 0.2
rotors:
  - {at: [0.106066, 0.106066], clockwise: false}
  - {at: [-0.106066, -0.106066], clockwise: false}
  - {at: [0.106066, -0.106066], clockwise: true}
  - {at: [-0.106066, 0.106066], clockwise: true}
max_thrust_n: 6.879
torque_per_thrust_m: 0.05
motor_lag_s: 0.02
controller:
  max_acceleration_mps2: [15, 7]
  max_jerk_mps3: [80, 50]
  velocity_gain: [3, 6]
  max_tilt_deg: 65
  attitude_gain: 12
  max_rate_rad_s: [15, 15, 3]
  rate_gain: [40, 40, 15]
  max_yaw_acceleration_rad_s2: 60
