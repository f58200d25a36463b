"""Evaluation of a team on given episodes: rollouts, recording, metrics and output files."""
