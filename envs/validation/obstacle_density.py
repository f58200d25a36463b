"""Validation of the number of randomly placed obstacles."""

import numpy as np

from ...core.errors import SkysweepError
from ..config.scene_config import RandomisationConfig
from ..layouts.layout import draw_layout
from ..scene.scenario import Scenario


def check_obstacle_density(scenario: Scenario) -> None:
    """Raise `SkysweepError` if layouts contain on average less than 95% of the obstacles that `scatter` requests."""
    if not (requested_count := sum(group.count for group in scenario.scatter)):
        return
    fixed = scenario.model_copy(update={"randomise": RandomisationConfig()})
    empty = fixed.model_copy(update={"scatter": ()})
    placed_count = np.mean(
        [len(draw_layout(fixed, seed).solids) - len(draw_layout(empty, seed).solids) for seed in range(8)]
    )
    if placed_count < 0.95 * requested_count:
        raise SkysweepError(
            f"{scenario.name}: scatter: only about {placed_count:.0f} of {requested_count} obstacles fit; "
            "lower count or gap, or widen the area"
        )
