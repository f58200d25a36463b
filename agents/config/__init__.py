"""Settings of reinforcement learning trials. Importing them loads no heavy library."""
