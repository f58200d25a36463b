"""The trainer for RLlib's stock algorithms."""
