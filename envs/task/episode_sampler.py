"""Drawing an episode's layout from its seed."""

import logging

import numpy as np

from ...core.errors import SkysweepError
from ..layouts.layout import Layout
from ..scene.scenario import Scenario
from .results import Seed

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 10


class EpisodeSampler:
    """A draw that raises is tried again with other random numbers, so a rare failure does not end a run."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._failure_count = scenario, 0

    def draw(self, seed: Seed) -> tuple[Layout, np.random.Generator]:
        """Return the layout, and the random generator as the draw left it."""
        rng, name, errors = np.random.default_rng(seed), type(self._scenario.mission).__name__, []
        for _ in range(_MAX_ATTEMPTS):
            try:
                return self._scenario.draw(rng), rng
            except SkysweepError:
                raise
            except Exception as error:
                errors.append(error)
                self._failure_count += 1
                if self._failure_count.bit_count() == 1:  # at each power of two
                    message = "%s.draw raised %r for the seed %s, and is drawn again; failures so far: %d"
                    log.warning(message, name, error, seed, self._failure_count)
        message = f"{name}.draw raised {errors[-1]!r} {_MAX_ATTEMPTS} times for the seed {seed}"
        raise SkysweepError(message) from errors[-1]
