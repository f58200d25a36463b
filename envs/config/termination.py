"""The ways in which a UAV's flight can end."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from ...core.arrays import BoolArray, IntArray


class Outcome(IntEnum):
    """The outcomes that have the same number in every mission. A mission's others are numbered after them."""

    FLYING = 0
    ARRIVED = 1
    ZONE = 2
    COLLISION = 3  # with an obstacle, the ground or another UAV
    BOUNDS = 4
    TIMEOUT = 5
    FALSE_ARRIVAL = 6


@dataclass(frozen=True)
class Outcomes:
    """One mission's outcomes. Index `names` or a table by an outcome's number."""

    codes: dict[str, int]  # of those that can happen, in the order in which they are tested
    names: tuple[str, ...]
    succeeds: BoolArray
    bootstraps: BoolArray  # the flight was cut short, so the learner goes on from its value

    @classmethod
    def of(cls, endings: Iterable[tuple[str, bool, bool]]) -> Self:
        """From each ending's name, whether it is a success and whether it bootstraps."""
        endings = list(endings)
        names = tuple(dict.fromkeys([*(outcome.name.lower() for outcome in Outcome), *(name for name, *_ in endings)]))
        succeeds, bootstraps = np.zeros((2, len(names)), bool)
        for name, *flags in endings:
            succeeds[names.index(name)], bootstraps[names.index(name)] = flags
        return cls({name: names.index(name) for name, *_ in endings}, names, succeeds, bootstraps)

    def failed(self, outcomes: IntArray) -> BoolArray:
        return (outcomes != Outcome.FLYING) & ~self.succeeds[outcomes]
