"""A reward term: a function from n UAVs' steps to n numbers."""

from skysweep.envs.rewards import Move


def effort(move: Move):
    """Sideways and vertical commands, squared."""
    return (move.action[:, 1:] ** 2).sum(axis=1)
