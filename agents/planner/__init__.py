"""Wide-area planning with Value Iteration Networks."""
