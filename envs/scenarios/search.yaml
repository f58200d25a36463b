# Four UAVs with downward cameras and no radio look for three markers in a square of 120 m.
name: search
step_s: 0.5
max_steps: 180
bounds: {north: [-90, 90], east: [-90, 90], altitude: [0, 25]}

mission: {kind: search, side_m: 120, markers: 3, confirm_m: 3}
uavs:
  starts: [[-60, -15, 12], [-60, -5, 12], [-60, 5, 12], [-60, 15, 12]]
  altitude_band: [12, 12] # the barometer holds the altitude, whatever the action asks
  camera: {fov_deg: 90, pitch_deg: -90}
target: {shape: box, size: [2, 2, 2], colour: "#ffd21f"}

sensors:
  box: {}
  position: {}
  velocity: {frame: world}
  clock: {}
action: {kind: velocity, frame: world}
