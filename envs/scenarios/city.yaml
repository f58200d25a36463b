# Three UAVs each cross 600 m or more of a city. The planner knows the buildings, and only the camera sees the trees.
name: city
# city: helsinki.geojson # building footprints, in place of the generated city
step_s: 0.25
max_steps: 50000 # only a ceiling: each UAV's time follows from its route
bounds: {north: [-515, 515], east: [-515, 515], altitude: [0, 25]} # the city's own north and east take their place

mission: {kind: city}
uavs:
  altitude_band: [3.3, 9.4] # a climb overshoots its limit a little, and flights are to stay between 3 and 10 m

sensors:
  depth: {width: 24, height: 6, fov_deg: 90, range_m: 20}
  goal: {frame: heading, range_m: 12} # the planner's next waypoint
  velocity: {frame: heading, yaw_rate: true}
action: {kind: velocity, frame: heading, yaw: true}
