# Teaches the shipped detector another target: skysweep detector train detector-retarget scenario=my-mission.yaml
extends: detector
start_from: shipped
stop: {epochs: 15}
