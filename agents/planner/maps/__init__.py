"""Map readers, generators and indexes for the planner."""
