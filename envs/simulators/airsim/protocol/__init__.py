"""AirSim's wire messages, poses and settings file."""
