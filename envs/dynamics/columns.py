"""Column indices of a UAV's state row and parameter row. Kernels index both by these constants."""

# State. Position and velocity are north, east and up. Roll, pitch and yaw have AirSim's signs, and the body's rates
# and specific force are forward, right and down. The columns from VELOCITY to SENSED_COLUMNS are `Reading.motion`.
POSITION, VELOCITY, ROLL, PITCH, YAW, RATES, FORCE, SENSED_COLUMNS = 0, 3, 6, 7, 8, 9, 12, 15
# The velocity loop's integrator and its reference's velocity and acceleration, each north, east and down.
INTEGRAL, REFERENCE_VELOCITY, REFERENCE_ACCELERATION = 15, 18, 21
TARGET_HEADING, STEP_COUNT, TURBULENCE = 24, 26, 27  # the heading is a cosine and a sine
MOTORS = 30  # one column for each rotor: its lagged command

# Parameters of the airframe, which vary between episodes. INERTIA and the drags take three columns.
MASS, INERTIA, MAX_THRUST, IDLE_FRACTION, THRUST_EXPO, MOTOR_LAG, LINEAR_DRAG, QUADRATIC_DRAG = 0, 1, 4, 5, 6, 7, 8, 11
ACTION_DELAY, SENSOR_DELAY, PHYSICS_STEP, ROTOR_COUNT = 14, 15, 16, 17
# Parameters of the controller, which assumes the nominal airframe. THRUST_PER_ACCELERATION is a thrust fraction.
CONTROLLER, THRUST_PER_ACCELERATION, NOMINAL_EXPO, MAX_TILT, ATTITUDE_GAIN, MAX_YAW_ACCELERATION = range(18, 24)
MAX_ACCELERATION, MAX_JERK, MAX_CLIMB, VELOCITY_GAIN, INTEGRAL_GAIN = range(24, 34, 2)
MAX_RATE, RATE_GAIN, HEADING_GAIN, MAX_HEADING_RATE = 34, 37, 40, 41
# Parameters of the wind. MEAN_WIND is north, east and up.
MEAN_WIND, GUST_SPEED, GUST_DURATION, GUST_INTERVAL, TURBULENCE_SPEED, TURBULENCE_TIME, SEED = 42, *range(45, 51)
FLIGHT_SCALE = 51  # `Layout.flight_scale`, for the `simple_flight_fit` controller
# Each rotor has ROTOR_COLUMNS from ROTORS on: its roll, pitch and yaw torque per newton, then its mixer row, which is
# its thrust fraction per collective thrust fraction and per angular acceleration in roll, pitch and yaw.
ROTORS, TORQUE_ARM, MIXER, ROTOR_COLUMNS = 54, 0, 3, 7

CASCADE, SIMPLE_FLIGHT, SIMPLE_FLIGHT_FIT = range(3)  # values of CONTROLLER
