"""Policies that RLlib's algorithms train."""
