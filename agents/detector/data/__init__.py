"""Training data for the detector."""
