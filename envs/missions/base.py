"""What a mission is, and the terms that every mission has."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Array, BoolArray, IntArray, clip, get_constant, get_namespace
from ...core.components import Component
from ..config.scene_config import Bounds, Site
from ..config.termination import Outcome, Outcomes
from ..geometry.transforms import to_heading
from ..layouts.layout import Layout
from ..state import State
from .terms import RewardTerm, TerminationTerm, collect_terms, ending, reward

_COMFORTABLE_SPACING = 4  # in multiples of `min_separation`
_ZONE_MARGIN_M = 5.0
_FLYING, _ZONE, _COLLISION, _BOUNDS = map(int, (Outcome.FLYING, Outcome.ZONE, Outcome.COLLISION, Outcome.BOUNDS))
_GOAL_SCALE_M = 25.0


class Mission(Component):
    """Subclass this, write `draw`, and mark methods with `@reward` and `@ending`. Fields are the mission's options.

    A term takes the `State` and gives (worlds, uavs), or anything that broadcasts to it. Endings are tested in the
    order in which they are written, after the hazards and before the time limit.
    """

    supports_tensors: ClassVar[bool] = False
    """Set it in the class itself if every method runs on `state.xp` arrays, with fixed shapes and in-place updates of
    `state.memory`. The mission then stays on a GPU, and its `begin` runs ahead of time in the layout pool."""
    localises_by_sight: ClassVar[bool] = False
    """Its policies have no position sensor, so by default training adds the loss of `ppo.position_weight`."""
    arrives_by_sight: ClassVar[bool] = False
    """A UAV arrives when the target's box covers `target.arrival_area`, wherever `goals` lie."""
    tilts_solids: ClassVar[bool] = False
    """Whether `state.poses` also holds each solid's roll and pitch."""
    needs_box: ClassVar[bool] = False
    """Its terms read `state.box` or `state.true_boxes`."""
    training_weights: ClassVar[dict[str, float]] = {}
    """Reward weights that `train` uses in place of the terms' own, unless the config says otherwise."""

    def team_size(self, site: Site) -> int:
        """Return the number of UAVs."""
        return len(site.uavs.starts) or sum(group.count for group in getattr(site, "groups", {}).values())

    def check(self, site: Site) -> None:
        """Raise `ValueError`, naming the field, if this mission cannot be flown at the site."""
        if not self.team_size(site):
            raise ValueError("uavs.starts: is missing; give one point for each UAV")

    def extent(self, site: Site) -> Bounds:
        """The bounds that the scenario is to have, for a mission that defines its own area."""
        return site.bounds

    def for_training(self) -> Self:
        """The mission that training flies. Evaluation flies this one."""
        return self

    @abstractmethod
    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        """Return an episode's layout, usually by `furnish`. The numbers of targets and moving solids must not vary."""

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        """Arrays of one world that `state.memory` is to hold. They are zeros when an episode begins."""
        return {}

    def begin(self, state: State, world: int, layout: Layout, rng: np.random.Generator) -> None:
        """Set up a world's memory. Draw an episode's random values here, so that its seed determines them."""

    def advance(self, state: State, worlds: BoolArray) -> None:
        """Before each step of these worlds, change `state.poses` of what moves."""

    def update(self, state: State) -> None:
        """After each step and before its terms, change the memory of the worlds that have `state.stepped`."""

    def retarget(self, state: State) -> None:
        """After each step's terms, change `state.goals` for the next."""

    def allows_contact(self, state: State) -> Array:
        """Return where `state.contact` is no crash, as in a touchdown. Nothing stops the UAV, so end its flight."""
        return state.xp.zeros_like(state.contact)

    def get_arrival_criterion(self, site: Site) -> tuple[Literal["box_area", "goal_distance"], float] | None:
        """Return the measure and the limit by which a UAV detects its own arrival on board, or None if it cannot."""
        return None

    def searching(self, state: State) -> Array:
        """Return where a UAV is near enough to look for its target, for `Move.searching`."""
        return state.xp.zeros_like(state.moved)

    def success(self, outcomes: IntArray, table: Outcomes) -> bool:
        """Return whether the team has succeeded in one episode, given how each UAV's flight ended."""
        return not table.failed(outcomes).any()

    def compute_success(self, state: State) -> Array:
        """Return `success` for all worlds at once. Override either of the two."""
        return ~state.failed.any(axis=1)

    def compute_group_success(self, state: State) -> dict[str, Array]:
        """Return (worlds,) for each group by its name. By default a group succeeds if none of its UAVs fails."""
        failed = state.failed
        return {name: ~failed[:, uavs].any(axis=1) for name, uavs in state.groups.items()}

    def figures(self, state: State, world: int) -> dict[str, float]:
        """Return the mission's own metrics of an episode that has just ended. NaN leaves the episode out of a mean."""
        return {name: float(values[world]) for name, values in self.compute_figures(state).items()}

    def compute_figures(self, state: State) -> dict[str, Array]:
        """Return `figures` for all worlds at once, each as (worlds,). Override either of the two."""
        return {}

    def aims(self, state: State) -> Array:
        """Return (worlds, uavs, 3): each UAV's present goal or target, for reports; NaN if it has none."""
        return state.goals if state.has_goals else state.xp.full_like(state.goals, np.nan)

    def truth(self, state: State) -> Array:
        """Return (worlds, uavs, k) of about unit size, for a critic: the UAV's true state, with its position first."""
        site, xp, position = state.site, state.xp, state.position
        spans = [span for _, span in site.bounds]
        centre = get_constant(tuple((low + high) / 2 for low, high in spans), position)
        scale = get_constant(tuple(4 / max(high - low, 1) for low, high in spans), position)
        to_aim = (self.aims(state) - position) / _GOAL_SCALE_M
        parts = [
            (position - centre) * scale,
            state.velocity / get_constant(site.uavs.max_speed_mps, position),
            xp.stack([xp.cos(state.yaw), xp.sin(state.yaw), state.steps / site.max_steps], axis=-1),
            to_heading(xp.where(xp.isnan(to_aim), 0.0, to_aim), state.yaw),
            xp.broadcast_to(state.drift[:, None], position.shape),
        ]
        return xp.astype(xp.concat(parts, axis=-1), xp.float32)

    def rewards(self) -> dict[str, RewardTerm]:
        return collect_terms(self, RewardTerm)

    def endings(self) -> dict[str, TerminationTerm]:
        return collect_terms(self, TerminationTerm)

    @ending()
    def zone(self, state: State) -> Array:
        return state.hazard == _ZONE

    @ending()
    def collision(self, state: State) -> Array:
        return state.hazard == _COLLISION

    @ending()
    def bounds(self, state: State) -> Array:
        return state.hazard == _BOUNDS

    @ending(bootstraps=True)
    def timeout(self, state: State) -> Array:
        return state.steps >= state.site.max_steps

    @reward(-20)
    def crash(self, state: State) -> Array:
        """For a zone, an obstacle, the ground, the bounds or another UAV."""
        return state.hazard != _FLYING

    @reward(20)
    def arrival(self, state: State) -> Array:
        """For any termination that is a success."""
        return state.succeeded

    @reward(0)
    def step(self, state: State) -> float:
        """For every step; a negative weight discourages hovering."""
        return 1.0

    @reward(0)
    def crowding(self, state: State) -> Array:
        """For a teammate's proximity: 1 at `min_separation`, and 0 at four times that. Collisions alone are too
        rare a signal to teach UAVs to keep apart."""
        spacing = state.spacing / max(state.site.uavs.min_separation, 1e-9)
        return clip((_COMFORTABLE_SPACING - spacing) / (_COMFORTABLE_SPACING - 1), 0, 1)

    @reward(0)
    def flight_level(self, state: State) -> Array:
        """Metres from the UAV's own altitude, of those that divide `uavs.altitude_band` evenly; 0 for a lone UAV.
        Policies that cannot sense one another may otherwise all settle at an edge of the band, and collide there."""
        levels = np.linspace(*state.site.uavs.altitude_band, uav_count := state.shape[1])
        return abs(state.position[..., 2] - get_constant(tuple(levels.tolist()), state.position)) * (uav_count > 1)

    @reward(0)
    def centring(self, state: State) -> Array:
        """While a UAV is `searching`, metres flown so as to bring its box to the frame's centre, times the box's offset
        from there. Flying straight ahead would take a box near the edge out of the frame."""
        box, moved_m = state.box_before, to_heading(state.position - state.position_before, state.yaw)
        offset = (box[..., 0] + box[..., 2] - 1) * (box[..., 4] > 0)
        tangent = offset * math.tan(math.radians(state.site.uavs.camera.fov_deg) / 2)
        return offset * (moved_m[..., 1] - tangent * moved_m[..., 0]) * (self.searching(state) & (state.outcome == 0))

    @reward(0)
    def berth(self, state: State) -> Array:
        """For a no-fly zone's proximity: 1 at its edge, and 0 from 5 m. A UAV that localises by camera needs that
        margin under a visual domain shift."""
        xp, zones = state.xp, state.site.no_fly_zones
        if not zones:
            return xp.zeros_like(state.yaw)
        rows = tuple((*zone.at, zone.radius, zone.top_radius, zone.height) for zone in zones)
        north, east, foot, top, height = get_constant(rows, state.position).T
        position = state.position[..., None]
        altitude = position[..., 2, :]
        radius = foot + (top - foot) * clip(altitude / height, None, 1)
        aside = xp.hypot(position[..., 0, :] - north, position[..., 1, :] - east) - radius
        return 1 - clip(xp.min(xp.maximum(aside, altitude - height), axis=-1) / _ZONE_MARGIN_M, 0, 1)


def compute_proximity(state: State, margin_m: float, lookahead_s: float = 0.0) -> Array:
    """Return 0 where a UAV's body is `margin_m` or more from every solid, and 1 where they touch."""
    clearance = state.clearance(margin_m + state.max_radius_m, lookahead_s)
    return clip(1 - (clearance - state.radius_m) / margin_m, 0)


def compute_masked_mean(values: Array, mask: Array) -> Array:
    """Return the mean of (worlds, uavs) over the UAVs in `mask`; NaN for a world without any."""
    xp, count = get_namespace(values), mask.sum(axis=1)
    return xp.where(count > 0, (values * mask).sum(axis=1) / clip(count, 1), np.nan)
