# What a Gym env's `reset` and `step` say, as a scenario. Positions are north, east and altitude, in metres.
step_s: 0.25
max_steps: 200
bounds: {north: [-10, 60], east: [-25, 25], altitude: [0, 20]}
uavs:
  starts: [[0, 0, 6]]
  max_speed_mps: [3, 3, 1]
  max_yaw_rate_dps: 60
mission: {kind: goal, goals: [[50, 0, 6]], spread: [0, 10, 0], arrival_m: 3}

sensors:
  depth: {width: 24, height: 6, fov_deg: 90, range_m: 20}
  goal: {frame: heading}
  velocity: {frame: heading, yaw_rate: true}

action:
  kind: discrete
  moves: # forward, right, up and turn, as shares of the limits above
    - [1, 0, 0, 0]
    - [0.8, 0, 0, -0.5]
    - [0.8, 0, 0, 0.5]
    - [0.3, 0, 0, -1]
    - [0.3, 0, 0, 1]
    - [0.8, 0, 0.5, 0]
    - [0.8, 0, -0.5, 0]

scatter: # stands in for the level's obstacles
  - {shape: box, count: 25, north: [5, 45], east: [-25, 25], min_size: [1, 1, 20], max_size: [3, 3, 20], gap: 3}
