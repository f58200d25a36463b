"""The FF-PPO paper's mission: fly to a known region, and find the marker there by sight. Rewards are its Equation 9."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from ...core.arrays import Array, BoolArray, may_have_any
from ..config.scene_config import Site
from ..config.termination import Outcome
from ..geometry.bounding_boxes import compute_iou
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish, spread_starts, target_at
from ..state import State
from .base import Mission
from .terms import ending, reward

PRECISE_ARRIVAL_M = 10.0  # the paper's "precise position" baseline arrives at this true distance
MIN_OVERLAP = 0.3  # intersection over union with the true box, below which an arrival is false


class Marker(Mission):
    supports_tensors: ClassVar[bool] = True
    localises_by_sight: ClassVar[bool] = True
    arrives_by_sight: ClassVar[bool] = True
    needs_box: ClassVar[bool] = True
    training_weights: ClassVar[dict[str, float]] = {"step": -0.2, "crowding": -1.5, "crash": -40, "detour": 1}

    precise_position: bool = False
    """The paper's baseline: reward and arrival use the true distance. A config sets it as `precise_position`."""

    def check(self, site: Site) -> None:
        super().check(site)
        if site.target is None or site.target.centre is None:
            raise ValueError(f"{'target.centre' if site.target else 'target'}: is missing; add it")

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        assert site.target and site.target.centre
        starts, known = spread_starts(site, rng), np.array(site.target.centre)
        centre = known + rng.uniform(-1, 1, 3) * site.target.spread
        layout = furnish(site, rng, starts, solids=target_at(site, centre)[None], targets=1)
        return replace(layout, goals=np.broadcast_to(centre if self.precise_position else known, starts.shape))

    def aims(self, state: State) -> Array:
        return state.xp.broadcast_to(state.poses[:, :1, :3], state.position.shape)

    def searching(self, state: State) -> Array:
        assert state.site.target
        return (state.distance < state.site.target.search_radius) & (not self.precise_position)

    def has_declared_arrival(self, state: State) -> Array:
        assert state.site.target
        return state.box[..., 4] > state.site.target.arrival_area

    def get_arrival_criterion(self, site: Site) -> tuple[Literal["box_area", "goal_distance"], float] | None:
        return ("box_area", site.target.arrival_area) if site.target and type(self).arrived is Marker.arrived else None

    @ending(success=True)
    def arrived(self, state: State) -> Array:
        if self.precise_position:
            return state.distance < PRECISE_ARRIVAL_M
        declared = self.has_declared_arrival(state)
        if not may_have_any(declared):
            return declared
        return declared & (compute_iou(state.box[..., :4], state.true_boxes[:, :, 0]) >= MIN_OVERLAP)

    @ending()
    def false_arrival(self, state: State) -> Array:
        return self.has_declared_arrival(state)

    @reward(1)
    def progress(self, state: State) -> Array:
        """Metres gained towards the known region, while outside it."""
        return (state.distance_before - state.distance) * (~self.searching(state) & _is_continuing(state))

    @reward(0)
    def detour(self, state: State) -> Array:
        """Not in the paper. With `progress`, it pays for metres along the way round fixed obstacles and zones, and not
        through them, so that a door far to one side is found. Like `progress`, it knows only the region's centre."""
        if "detours" not in state.cache:
            from ..layouts.geodesic_distance import GeodesicDistanceField  # needs Numba, which is absent on board

            assert state.site.target
            centre = np.array(state.site.target.centre)
            state.cache["detours"] = GeodesicDistanceField(state.site, centre, state.max_radius_m)
        before, after = state.cache["detours"](state.xp.stack([state.position_before, state.position]))
        return (before - after) * (~self.searching(state) & _is_continuing(state))

    @reward(200)
    def area(self, state: State) -> Array:
        """Growth of the box inside the region. Equation 9 prints the opposite sign, which would punish approaching."""
        return (state.box[..., 4] - state.box_before[..., 4]) * (self.searching(state) & _is_continuing(state))


def _is_continuing(state: State) -> BoolArray:
    """Equation 9's cases exclude one another, so a step that ends a flight earns no shaping."""
    return (state.outcome == 0) | (state.outcome == int(Outcome.TIMEOUT))
