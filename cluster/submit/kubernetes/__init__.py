"""Sweeps as RayJobs. The only importer of the Kubernetes client."""
