# From this directory: skysweep train formation.yaml
scenario:
  name: formation
  step_s: 0.25
  max_steps: 120
  bounds: {north: [-30, 60], east: [-45, 45], altitude: [0, 25]}
  uavs:
    starts: [[0, -21, 6], [0, -15, 6], [0, -9, 6], [0, -3, 6], [0, 3, 6], [0, 9, 6], [0, 15, 6], [0, 21, 6]]
    spread: [2, 1, 1]
  mission: {kind: "formation:Formation", radius_m: 8}
  sensors:
    goal: {frame: world}
    velocity: {frame: world}
    radio: {neighbours: 3}
network: {shared: true, hidden: [64, 64]}
ppo: {lr: 2.0e-3, minibatch: 512}
stop: {env_steps: 150000}
