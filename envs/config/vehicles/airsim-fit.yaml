# The flight model of runs whose stored scenario names no vehicle. It takes velocity commands only.
base: airsim
controller: {kind: simple_flight_fit}
