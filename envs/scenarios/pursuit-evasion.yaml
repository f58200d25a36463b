# Three pursuers chase a faster evader among pillars.
name: pursuit-evasion
step_s: 0.25
max_steps: 180
bounds: {north: [-30, 30], east: [-30, 30], altitude: [0, 25]}
mission: pursuit-evasion
action: {kind: velocity, frame: world, limit_level_speed: true}

groups:
  pursuers:
    count: 3
    max_speed_mps: [4, 4, 2]
    policy: shared
    sensors:
      lidar: {beams: 24, range_m: 12}
      position: {}
      velocity: {frame: world}
      radio: {neighbours: 2, range_m: 90, scale_m: 8, carries: sighting}
      sighting: {kind: sight, neighbours: 1, range_m: 25}
  evader:
    max_speed_mps: [5, 5, 2]
    policy: shared
    sensors:
      lidar: {beams: 24, range_m: 12}
      position: {}
      velocity: {frame: world}
      sight: {neighbours: 3, range_m: 25}

scatter:
  - shape: cylinder
    count: 30
    north: [-30, 30]
    east: [-30, 30]
    min_size: [2, 2, 30]
    max_size: [4, 4, 30]
    square: true
    gap: 1.5
