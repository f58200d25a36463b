# `quick` on four AirSim instances. Add airsim.command=PATH_OF_YOUR_BUILD, or airsim.command=serve to do without Unreal.
extends: quick
simulator: airsim
airsim:
  instances: 4
compute:
  threads: 1
evaluation:
  episodes: 50
  candidates: 1
