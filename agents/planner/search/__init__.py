"""Graph search planners."""
