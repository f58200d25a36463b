"""The batched multi-agent environment."""

from .batched_env import Task

__all__ = ["Task"]
