# From this directory: skysweep train mixed-team.yaml
scenario:
  name: mixed-team
  step_s: 0.5
  max_steps: 40
  bounds: {north: [-45, 45], east: [-45, 45], altitude: [0, 25]}
  mission: "guided:Guided"
  uavs:
    starts: [[0, 0, 13], [20, 0, 5], [-20, 0, 8]] # each UAV keeps to its own altitude
    max_speed_mps: [4, 4, 0.1]
    altitude_band: [4, 14]
    camera: {fov_deg: 90, pitch_deg: -90}
  target: {shape: box, size: [2, 2, 2], colour: "#ffd21f"}
  action: {kind: velocity, frame: world}
  groups:
    guide:
      sensors: {box: {}, velocity: {frame: world}}
    followers:
      count: 2
      policy: shared
      sensors:
        radio: {among: others, neighbours: 1, range_m: 40, carries: box, loss: 0.05}
detector: truth # for training; the final evaluation runs YOLO
network: {hidden: [64, 64]}
ppo: {lr: 2.0e-3, gamma: 0.95, batch: 2048, minibatch: 512}
compute: {worlds: 128}
stop: {env_steps: 150000}
