# One small UAV crosses a 3D model by depth. `mesh` can name your own.
name: warehouse
step_s: 0.25
max_steps: 160
mesh: generated:warehouse
bounds: {north: [-1000, 1000], east: [-1000, 1000], altitude: [0, 5]} # starts and goals stay within the model
vehicle: {base: airsim, radius_m: 0.2}
uavs: {max_speed_mps: [2, 2, 2], altitude_band: [0.5, 3]}

mission: {kind: warehouse, distance_m: 8, arrival_m: 0.75}

sensors:
  depth: {width: 12, height: 12, fov_deg: 90, range_m: 20}
  goal: {frame: heading}
  velocity: {frame: heading, yaw_rate: true}
action: {kind: velocity, frame: heading, yaw: true}
