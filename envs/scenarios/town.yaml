# Two UAVs cross a town whose buildings and trees are laid out afresh in each episode, so no route can be memorised.
name: town
bounds: {north: [-15, 120], east: [-50, 50], altitude: [0, 25]}
drift_spread_mps: [0.5, 0.5, 0]

uavs:
  starts: [[0, -8, 6], [0, 8, 6]]
  spread: [3, 4, 2]

target:
  centre: [100, 0, 5]
  spread: [6, 10, 1]

scatter:
  - shape: box
    count: 14
    north: [18, 72]
    east: [-45, 45]
    min_size: [5, 5, 14]
    max_size: [10, 10, 28]
    colours: ["#5a5450", "#46505f", "#23282d", "#3c2823", "#735041", "#6e6e73"]
    gap: 7
  - shape: cylinder
    count: 6
    north: [18, 72]
    east: [-45, 45]
    min_size: [2, 2, 12]
    max_size: [3, 3, 16]
    colours: ["#1f3d22"]
    gap: 4

# Towers beyond the town, which stay where they are.
obstacles:
  - {at: [150, -45], size: [10, 10, 70], colour: "#e8e4dc"}
  - {at: [150, 0], size: [10, 16, 110], colour: "#f4f4f4"}
  - {at: [150, 45], size: [10, 10, 50], colour: "#d8d0c4"}
