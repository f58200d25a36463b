"""Primitives, spatial indexes, intersections and collision checks."""
