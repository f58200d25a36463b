"""Plots and video frames of scenarios and episodes."""
