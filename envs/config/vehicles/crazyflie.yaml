# A Crazyflie 2.1 Brushless. Mass, inertia, rotor positions and thrust limits are published measurements.
mass_kg: 0.0434
inertia_kgm2: [25e-6, 28e-6, 49e-6]
radius_m: 0.07
rotors:
  - {at: [0.035355, 0.035355], clockwise: false}
  - {at: [-0.035355, 0.035355], clockwise: true}
  - {at: [-0.035355, -0.035355], clockwise: false}
  - {at: [0.035355, -0.035355], clockwise: true}
max_thrust_n: 0.2
min_thrust_n: 0.021
thrust_expo: 0.5
torque_per_thrust_m: 0.006
motor_lag_s: 0.05
linear_drag: [0.02, 0.02, 0.02]
controller:
  attitude_gain: 6
  max_rate_rad_s: [6, 6, 3]
  rate_gain: [15, 15, 8]
