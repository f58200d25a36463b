"""The sweep driver and its trial workers, independent of Tune."""
