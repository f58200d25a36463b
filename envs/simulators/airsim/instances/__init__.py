"""Lifecycle and lockstep sessions of AirSim instances."""
