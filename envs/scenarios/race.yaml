# The Split-S track, whose time-optimal flight is published: 17.56 s without motor lag.
name: race
step_s: 0.02
max_steps: 1500
bounds: {north: [-20, 25], east: [-22, 22], altitude: [0, 15]}
vehicle: racer
uavs:
  starts: [[-5, -4.5, 1.2]]
  spread: [0.3, 0.3, 0.3]
  max_speed_mps: [15, 15, 10] # only scales a critic's input
  altitude_band: [0.5, 6]

mission:
  kind: race
  gate_count: 20 # two laps, then gates 1 to 6
  opening_m: 1.2
  gates:
    - {at: [-1.1, 1.6, 3.6], heading_deg: 0}
    - {at: [9.2, -6.6, 1.0], heading_deg: 20}
    - {at: [9.2, 4.0, 1.2], heading_deg: 130}
    - {at: [-4.5, 6.0, 3.5], heading_deg: 180}
    - {at: [-4.5, 6.0, 0.8], heading_deg: 0}
    - {at: [4.75, 0.9, 1.2], heading_deg: -70}
    - {at: [-2.8, -6.8, 1.2], heading_deg: 160}

sensors: [body_motion, gates]
action: body_rate
