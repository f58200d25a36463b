"""What the simulators that run as pooled instances share: the requests, their providers and the failover."""
