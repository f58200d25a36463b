# One UAV crosses open ground and finds the marker by sight. The simplest mission to start your own from.
# Positions are [north, east, altitude] in metres. A `spread` is the half-width of a uniform draw per episode.
name: open-field
max_steps: 100
bounds: {north: [-15, 80], east: [-45, 45], altitude: [0, 25]}
drift_spread_mps: [0.5, 0.5, 0]

uavs:
  starts: [[0, 0, 6]]
  spread: [5, 10, 2]

target:
  centre: [60, 0, 5]
  spread: [6, 15, 1]
  search_radius: 25
