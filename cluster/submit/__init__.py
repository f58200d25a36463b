"""Sending a sweep to a Ray job server or to Kubernetes, and following it there."""
