"""Each UAV flies to its own point."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from ...core.arrays import Array, FloatArray, clip
from ..config.scene_config import MAX_UAVS, Point, Site, Spread
from ..geometry.transforms import compute_norms, to_heading
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish, spread_starts
from ..state import State
from .base import Mission, compute_proximity
from .terms import ending, reward

_HOVERING_MPS = 1.5


class Goal(Mission):
    """With `uavs.starts` and `goals`, the flights are those. Without them, the UAVs start evenly on a ring that is
    turned at random about the middle of the bounds, and each flies to the opposite point."""

    supports_tensors: ClassVar[bool] = True

    goals: tuple[Point, ...] = Field((), max_length=MAX_UAVS)
    """One for each of `uavs.starts`."""
    spread: Spread = (0, 0, 0)
    """Half-width of a uniform draw around each goal."""
    uavs: int = Field(1, ge=1, le=MAX_UAVS)
    """How many start on the ring."""
    distance_m: PositiveFloat = 50
    """The ring's diameter."""
    altitude_m: PositiveFloat = 6
    """The ring's altitude."""
    arrival_m: PositiveFloat = 2
    """A UAV has arrived within this distance of its goal."""
    random_heading: bool = False
    """Otherwise every UAV starts facing north."""
    cruise_mps: PositiveFloat = 2.2
    """The `overspeed` term begins at this level speed."""
    margin_m: PositiveFloat = 1
    """The `proximity` term begins at this distance from a solid."""
    lookahead_s: NonNegativeFloat = 0
    """The `proximity` term measures from where the UAV would be after this long, so that it rewards braking at once."""

    def team_size(self, site: Site) -> int:
        return super().team_size(site) or self.uavs

    def get_diameter(self) -> float:
        return self.distance_m

    def check(self, site: Site) -> None:
        if len(self.goals) != len(site.uavs.starts):
            raise ValueError(
                f"mission.goals: has {len(self.goals)} points for {len(site.uavs.starts)} uavs.starts; give one for "
                "each, or neither to start on a ring"
            )
        spans = np.array([span for _, span in site.bounds])
        if self.goals:
            points, reach = np.array(self.goals), np.array(self.spread)
        else:
            radius, points = self.get_diameter() / 2, np.array([[*site.bounds.centre, self.altitude_m]])
            reach = np.maximum(self.spread, site.uavs.spread) + np.array([radius, radius, 0])
        if (points - reach < spans[:, 0]).any() or (points + reach > spans[:, 1]).any():
            subject = "mission.goals: one" if self.goals else f"mission: the ring of {self.get_diameter():.0f} m"
            raise ValueError(f"{subject} can lie outside the bounds; widen them")

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        starts, goals = (np.array(site.uavs.starts), np.array(self.goals)) if self.goals else self._draw_ring(site, rng)
        if any(self.spread):
            goals += rng.uniform(-1, 1, goals.shape) * self.spread
        headings = rng.uniform(-np.pi, np.pi, len(starts)) if self.random_heading else None
        return furnish(site, rng, spread_starts(site, rng, starts), goals=goals, headings=headings)

    def _draw_ring(self, site: Site, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        uav_count = self.team_size(site)
        bearings = (rng.random() + np.arange(uav_count) / uav_count) * (2 * np.pi)
        outward = np.array([np.cos(bearings), np.sin(bearings), 0 * bearings]).T * (self.get_diameter() / 2)
        middle = np.array([*site.bounds.centre, self.altitude_m])
        return middle + outward, middle - outward

    def get_arrival_criterion(self, site: Site) -> tuple[Literal["box_area", "goal_distance"], float] | None:
        return ("goal_distance", self.arrival_m) if type(self).arrived is Goal.arrived else None

    @ending(success=True)
    def arrived(self, state: State) -> Array:
        return state.distance < self.arrival_m

    @reward(1)
    def progress(self, state: State) -> Array:
        """Metres gained towards the goal."""
        return state.distance_before - state.distance

    @reward(-1)
    def proximity(self, state: State) -> Array:
        """Near a solid: nothing when the body is `margin_m` from it, and 1 when they touch."""
        return compute_proximity(state, self.margin_m, self.lookahead_s)

    @reward(0)
    def sideways(self, state: State) -> Array:
        """The square of the speed to the side or backwards, where a forward camera does not look."""
        velocity = to_heading(state.velocity, state.yaw)
        return velocity[..., 1] ** 2 + clip(velocity[..., 0], None, 0) ** 2

    @reward(0)
    def climb(self, state: State) -> Array:
        """The square of the vertical speed. A forward camera does not see what is above or below the UAV."""
        return state.velocity[..., 2] ** 2

    @reward(0)
    def hovering(self, state: State) -> Array:
        """1 at rest, and 0 from a level speed of 1.5 m/s. Exploration noise frees a policy that has stopped in front
        of an obstacle, so training would not otherwise show that it stays there in evaluation."""
        return clip(1 - compute_norms(state.velocity[..., :2]) / _HOVERING_MPS, 0)

    @reward(0)
    def overspeed(self, state: State) -> Array:
        """The square of the level speed above `cruise_mps`, from which a slow autopilot cannot brake in time."""
        return clip(compute_norms(state.velocity[..., :2]) - self.cruise_mps, 0) ** 2
