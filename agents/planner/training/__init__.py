"""The planner's trainers."""
