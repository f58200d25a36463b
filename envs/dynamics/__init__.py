"""Vehicle models and their controllers."""
