# AirSim's default quadrotor under SimpleFlight. The values follow from AirSim 1.8.1's constants, in the air density
# of its default origin. The firmware's gains are converted to physical units.
mass_kg: 1.0
inertia_kgm2: [0.006721, 0.008041, 0.014279]
radius_m: 0.35
rotors:
  - {at: [0.16087, 0.16087], clockwise: false}
  - {at: [-0.16087, -0.16087], clockwise: false}
  - {at: [0.16087, -0.16087], clockwise: true}
  - {at: [-0.16087, 0.16087], clockwise: true}
max_thrust_n: 4.12
torque_per_thrust_m: 0.013294
motor_lag_s: 0.01  # AirSim's 5 ms filter, and the latency of its 3 ms physics ticks
quadratic_drag: [0.0065, 0.00705, 0.1327]
physics_step_s: 0.025
controller:
  kind: simple_flight
  velocity_gain: [1.1207, 16.48]
  velocity_integral_gain: [0, 16.48]
  max_tilt_deg: 32.727
  attitude_gain: 6.25
  max_rate_rad_s: [2.5, 2.5, 6.3]
  rate_gain: [98.6, 82.4, 3.836]
  max_yaw_acceleration_rad_s2: 15.34
