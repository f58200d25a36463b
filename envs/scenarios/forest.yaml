# The field's standard task: one UAV crosses a forest that it has never seen, by depth.
name: forest
step_s: 0.25
max_steps: 240
bounds: {north: [-40, 40], east: [-40, 40], altitude: [0, 25]}

# Start and goal lie 50 m apart, across the centre in any direction.
mission: {kind: goal, distance_m: 50, arrival_m: 2, random_heading: true, lookahead_s: 1}

sensors:
  depth: {width: 24, height: 6, fov_deg: 90, range_m: 20}
  goal: {frame: heading}
  velocity: {frame: heading, yaw_rate: true}
action: {kind: velocity, frame: heading, yaw: true}

scatter:
  - shape: cylinder
    count: 200
    north: [-40, 40]
    east: [-40, 40]
    min_size: [0.6, 0.6, 30]
    max_size: [2, 2, 30]
    square: true
    overlap: true
    gap: 4 # from the start and the goal
    colours: ["#5b4636"]
