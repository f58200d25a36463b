"""RPC client for AirSim's vehicles, sensors, objects and clock."""
