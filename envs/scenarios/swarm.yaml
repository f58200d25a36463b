# 64 UAVs on a ring each fly to the opposite point, hearing only their nearest neighbours.
name: swarm
step_s: 0.25
max_steps: 200
bounds: {north: [-200, 200], east: [-200, 200], altitude: [3, 10]} # room for the ring of 256

mission: {kind: swarm, uavs: 64, spacing_m: 4, altitude_m: 6, arrival_m: 2}
uavs:
  spread: [0.5, 0.5, 0.5]
  altitude_band: [3.4, 8.4] # inside the bounds, because a hard swerve lifts a UAV by more than a metre
  min_separation: 1

# Each UAV faces its goal at the start and never turns, so the task looks the same from every place on the ring.
sensors:
  goal: {frame: heading}
  velocity: {frame: heading}
  radio: {neighbours: 6, range_m: 12, loss: 0.1, frame: heading}
action: {kind: velocity, frame: heading}
