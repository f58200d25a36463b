step_s: 0.1
max_steps: 150
bounds: {north: [-60, 60], east: [-60, 60], altitude: [0, 20]}
uavs: {starts: [[0, 0, 5]], spread: [5, 5, 1]}
wind: {speed_mps: [0, 4], gust_mps: 5, turbulence_mps: 0.5}
vehicle: generic
mission: landing:Landing
sensors:
  goal: {frame: world, range_m: 5}
  deck: {kind: "landing:DeckVelocity"}
  velocity: {frame: world}
  imu:
  compass:
action: attitude
