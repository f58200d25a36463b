"""A sweep's stored state."""
