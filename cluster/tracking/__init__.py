"""Results are written to an event log on the sweep's storage and replicated to MLflow. Only this package imports it."""
