"""A large team swaps places across a ring, so that every straight path meets every other in the middle."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from ...core.arrays import Array
from ..config.scene_config import MAX_UAVS, Site
from ..config.termination import Outcome
from ..layouts.layout import Layout
from ..state import State
from .base import compute_masked_mean
from .goal import Goal


class Swarm(Goal):
    """The ring grows with the team. Each UAV starts facing its goal, unless `random_heading` is set."""

    supports_tensors: ClassVar[bool] = True
    training_weights: ClassVar[dict[str, float]] = {"crash": -60, "crowding": -2, "proximity": 0}

    uavs: int = Field(64, ge=2, le=MAX_UAVS)
    """The team's size."""
    spacing_m: PositiveFloat = 4
    """Between neighbours on the ring."""

    def get_diameter(self) -> float:
        return self.spacing_m / math.sin(math.pi / max(self.uavs, 2))

    def check(self, site: Site) -> None:
        if site.uavs.starts or self.goals or self.distance_m != Goal.model_fields["distance_m"].default:
            raise ValueError(
                "mission: a swarm's ring follows from `uavs` and `spacing_m`; remove `distance_m`, `goals` and "
                "`uavs.starts`, or use `kind: goal`"
            )
        super().check(site)
        if self.spacing_m - 2 * math.hypot(*site.uavs.spread[:2]) < site.uavs.min_separation:
            raise ValueError("mission.spacing_m: lets UAVs start within min_separation; raise it or reduce uavs.spread")
        straight = math.ceil(self.get_diameter() / min(site.uavs.max_speed_mps[:2]) / site.step_s)
        if straight > site.max_steps:
            raise ValueError(
                f"max_steps: is too few to cross the ring of {self.get_diameter():.0f} m, which takes {straight} "
                f"steps in a straight line; try {math.ceil(straight * 1.5)}"
            )

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        layout = super().draw(site, rng)
        assert layout.goals is not None
        north, east, _ = (layout.goals - layout.starts).T
        return layout if self.random_heading else replace(layout, headings=np.arctan2(east, north))

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        return {"least_separation": np.zeros(())}

    def begin(self, state: State, world: int, layout: Layout, rng: np.random.Generator) -> None:
        state.memory["least_separation"][world] = np.inf

    def update(self, state: State) -> None:
        xp, minimum = state.xp, state.memory["least_separation"]
        minimum[...] = xp.minimum(minimum, xp.min(xp.where(state.moved, state.spacing, np.inf), axis=1))

    def compute_figures(self, state: State) -> dict[str, Array]:
        """The separation is measured at the ends of steps. The time is the mean over the UAVs that arrived."""
        return {
            "least_separation_m": state.memory["least_separation"],
            "time_to_arrive_s": compute_masked_mean(state.steps * state.site.step_s, state.outcome == Outcome.ARRIVED),
        }
