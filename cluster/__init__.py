"""What runs it: Ray, sweeps, MLflow, Kubernetes and the command line."""
