"""The AirSim simulator backend, and a server that emulates AirSim."""
