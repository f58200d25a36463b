"""Scene configuration, array specifications and termination codes."""
