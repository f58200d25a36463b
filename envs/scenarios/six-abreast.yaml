# Six UAVs start in a line, pass two rows of invisible zones, and must keep apart as they close on one marker.
name: six-abreast
bounds: {north: [-15, 115], east: [-55, 55], altitude: [0, 25]}
drift_spread_mps: [0.5, 0.5, 0]

uavs:
  starts: [[0, -25, 6], [0, -15, 6], [0, -5, 6], [0, 5, 6], [0, 15, 6], [0, 25, 6]]
  spread: [3, 3, 2]

target:
  centre: [100, 0, 5]
  spread: [6, 10, 1]

no_fly_zones:
  - {at: [32, -45], radius: 9, top_radius: 7, height: 25}
  - {at: [32, -15], radius: 9, top_radius: 7, height: 25}
  - {at: [32, 15], radius: 9, top_radius: 7, height: 25}
  - {at: [32, 45], radius: 9, top_radius: 7, height: 25}
  - {at: [62, -30], radius: 8, top_radius: 6, height: 25}
  - {at: [62, 0], radius: 8, top_radius: 6, height: 25}
  - {at: [62, 30], radius: 8, top_radius: 6, height: 25}

ground: {texture_seed: 6}

obstacles:
  - {shape: box, at: [128, -58], size: [12, 16, 36], colour: "#4b4f58"}
  - {shape: box, at: [134, -31], size: [10, 12, 46], colour: "#22262c"}
  - {shape: box, at: [124, -6], size: [8, 12, 30], colour: "#9a9086"}
  - {shape: box, at: [136, 19], size: [14, 14, 42], colour: "#40302a"}
  - {shape: box, at: [127, 46], size: [10, 18, 27], colour: "#6f5546"}
  - {shape: box, at: [30, -64], size: [8, 8, 28], colour: "#66666e"}
  - {shape: box, at: [34, 66], size: [8, 8, 34], colour: "#2c343a"}
  - {shape: box, at: [72, -63], size: [8, 8, 24], colour: "#58443c"}
  - {shape: box, at: [76, 64], size: [8, 8, 29], colour: "#a09892"}
  - {shape: box, at: [106, -64], size: [8, 8, 21], colour: "#2d3737"}
  - {shape: box, at: [108, 66], size: [8, 8, 22], colour: "#555a69"}
  # Decoys
  - {shape: sphere, at: [113, 18], size: [2.5, 2.5, 2.5], colour: "#ffd21f"}
  - {shape: box, at: [111, -19], size: [2, 2, 2], colour: "#2f7fe0"}
