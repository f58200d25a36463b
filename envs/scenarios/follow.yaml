# One UAV keeps a marker in view for a minute, while the cart that carries it wanders among pillars.
name: follow
step_s: 0.25
max_steps: 240
bounds: {north: [-100, 100], east: [-100, 100], altitude: [0, 25]}

mission: {kind: follow, side_m: 150, speed_mps: [1, 4], behind_m: 12, leash_m: 25, unseen_s: 3}
uavs:
  camera: {fov_deg: 90, pitch_deg: -25}
target: {shape: box, size: [2, 2, 2], colour: "#ffd21f"}

# It knows neither its own position nor the cart's.
sensors:
  box: {}
  depth: {width: 16, height: 8, range_m: 7} # for the pillars; with a longer range, it follows the cart by depth alone
  velocity: {frame: heading, yaw_rate: true}
action: {kind: velocity, frame: heading, yaw: true}

scatter:
  - shape: cylinder
    count: 60
    north: [-75, 75]
    east: [-75, 75]
    min_size: [1, 1, 30]
    max_size: [3, 3, 30]
    square: true
    gap: 6 # so that the cart can pass between any two
    colours: ["#6e6e73", "#8c8478"]
