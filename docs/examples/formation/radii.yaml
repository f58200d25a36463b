# From this directory: skysweep sweep radii.yaml
extends: formation.yaml
sweep:
  space:
    scenario.mission.radius_m: [6, 10]
