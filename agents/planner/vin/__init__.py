"""Value iteration networks."""
