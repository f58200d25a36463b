"""`sim serve`: the embedded simulator behind AirSim's protocol, with AirSim's semantics."""
