"""Factories and config checks that all reinforcement learning trials share."""
