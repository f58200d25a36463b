"""Keeping the uses of random numbers apart."""

from enum import IntEnum


class SeedNamespace(IntEnum):
    """The first word of every seed, which keeps the episodes that are reported apart from all others."""

    TRAINING = 1
    MINIBATCHES = 2
    SELECTION = 3
    EVALUATION = 4
    CONFIRMATION = 5
    STUDY = 6  # `skysweep evaluate`, which must not fly the episodes by which a sweep chose its winner
    TOURNAMENT = 7


def make_episode_seeds(stream: SeedNamespace, seed: int, episodes: int) -> list[int | tuple[int, ...]]:
    return [(int(stream), seed, index) for index in range(episodes)]
