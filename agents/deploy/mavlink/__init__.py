"""A vehicle under ArduPilot or PX4, for `fly --mavlink`."""
