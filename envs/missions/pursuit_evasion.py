"""Pursuers chase a faster evader among obstacles. Both groups can learn."""

from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from ...core.arrays import Array, clip, copy_where, get_constant
from ...core.errors import SkysweepError
from ..config.scene_config import Site
from ..geometry.transforms import compute_norms
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish
from ..state import State
from .base import Mission, compute_proximity
from .terms import ending, reward

PURSUERS, EVADER = "pursuers", "evader"
_START_MARGIN_M = 2.0  # from the bounds, and between pursuers
_MAX_ATTEMPTS_PER_UAV = 100
_DANGER_M, _MARGIN_M, _EVADER_EDGE_M = 8.0, 2.0, 6.0  # of the `danger`, `proximity` and `edge` terms
_SPREAD_M, _FLEEING_M = 20.0, 25.0  # of the `bunching` and `fleeing` terms
_LEAD_S_PER_M, _MAX_LEAD_S = 0.2, 3.0  # how far ahead of the evader the `closing` term aims
# Terms use positions that are extrapolated by the vehicle's lag, since those respond to a command in the same step.
_LOOKAHEAD_S = 0.6


class PursuitEvasion(Mission):
    """The pursuers win if one comes within `capture_m` of the evader, or if the evader crashes or leaves the bounds.
    Otherwise the evader wins. A pursuer that crashes or leaves is out. The episode's success is the pursuers'."""

    supports_tensors: ClassVar[bool] = True
    training_weights: ClassVar[dict[str, float]] = {"arrival": 0, "crash": -20, "crowding": -1}

    capture_m: PositiveFloat = 1.5
    """A pursuer that comes this near to the evader, between steps too, has caught it."""
    start_distance_m: PositiveFloat = 20
    """The evader starts at least this far from each pursuer."""

    def check(self, site: Any) -> None:
        if list(site.groups) != [PURSUERS, EVADER] or site.groups[EVADER].count != 1 or site.uavs.starts:
            raise ValueError(f"groups: expected `{PURSUERS}`, then `{EVADER}` with one UAV, and no uavs.starts")
        if self.start_distance_m > (side_m := min(np.ptp(site.bounds.north), np.ptp(site.bounds.east))) / 2:
            raise ValueError(
                f"mission.start_distance_m: expected at most {side_m / 2:g}, got {self.start_distance_m:g}"
            )

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        low, high = np.array([site.bounds.north, site.bounds.east, site.uavs.altitude_band]).T
        margin, starts = np.array([_START_MARGIN_M, _START_MARGIN_M, 0]), list[Any]()
        team_size = self.team_size(site)
        for _ in range(_MAX_ATTEMPTS_PER_UAV * team_size):  # the evader's start is the first
            start = rng.uniform(low + margin, high - margin)
            gaps = [self.start_distance_m, *[_START_MARGIN_M] * len(starts)]
            if all(np.linalg.norm(start - other) >= gap for other, gap in zip(starts, gaps, strict=False)):
                starts.append(start)
            if len(starts) == team_size:
                return furnish(site, rng, np.array(starts[::-1]))
        raise SkysweepError(
            f"groups.{PURSUERS}.count: only {len(starts) - 1} of {team_size - 1} fit {_START_MARGIN_M:g} m apart; "
            "lower it or widen the bounds"
        )

    def memory(self, site: Site) -> dict[str, Any]:
        flags = {"is_caught": np.zeros(1, bool), "is_over": np.zeros(1, bool)}
        return flags | {"extrapolated_before": np.zeros((self.team_size(site), 3))}

    def advance(self, state: State, stepping: Array) -> None:
        copy_where(state.memory["extrapolated_before"], state.extrapolate_position(_LOOKAHEAD_S), stepping)

    def update(self, state: State) -> None:
        before, after = (_compute_offsets(position) for position in (state.position_before, state.position))
        change = after - before
        time = clip(-(before * change).sum(axis=-1) / clip((change * change).sum(axis=-1), 1e-9), 0, 1)
        is_near = compute_norms(before + time[..., None] * change) < self.capture_m
        is_caught = (is_near & state.moved)[:, :-1].any(axis=1, keepdims=True)
        state.memory["is_caught"][...] = is_caught
        state.memory["is_over"][...] = is_caught | (state.hazard[:, -1:] != 0)

    def aims(self, state: State) -> Array:
        """The evader for a pursuer, and the nearest pursuer for the evader."""
        nearest, _ = state.neighbours(1, among="others")
        return state.xp.where(nearest >= 0, state.of_teammates(state.position, nearest)[:, :, 0], np.nan)

    def compute_success(self, state: State) -> Array:
        return state.failed[:, -1]

    def compute_group_success(self, state: State) -> dict[str, Array]:
        return {PURSUERS: state.failed[:, -1], EVADER: state.succeeded[:, -1]}

    def compute_figures(self, state: State) -> dict[str, Array]:
        survival_s = state.steps[:, -1] * state.site.step_s
        return {
            "survival_s": survival_s,
            "pursuers_lost": ((state.outcome[:, :-1] != 0) & (state.steps[:, :-1] < state.steps[:, -1:])).sum(axis=1),
        }

    @ending()
    def collision(self, state: State) -> Array:
        """A capture often ends within `min_separation`, which is then no collision."""
        return super().collision(state) & ~state.memory["is_caught"]

    @reward(-20)
    def crash(self, state: State) -> Array:
        return super().crash(state) & ~state.memory["is_caught"]

    @ending()
    def caught(self, state: State) -> Array:
        return state.memory["is_caught"] & state.get_group_mask(EVADER)

    @ending(success=True)
    def won(self, state: State) -> Array:
        return state.memory["is_over"] & state.get_group_mask(PURSUERS)

    # It bootstraps because the evader has no clock, and so cannot tell the last step from any other.
    @ending(success=True, bootstraps=True)
    def escaped(self, state: State) -> Array:
        return (state.steps >= state.site.max_steps) & state.get_group_mask(EVADER)

    @reward(80)
    def capture(self, state: State) -> Array:
        """1 for each pursuer when they win, and -1 for the evader, so that a crash never spares it the loss."""
        return state.memory["is_over"] * state.xp.where(state.get_group_mask(EVADER), -1.0, 1.0)

    @reward(1)
    def closing(self, state: State) -> Array:
        """Metres that a pursuer flies towards a point ahead of the evader, since a chase from behind cannot catch a
        faster UAV. Level and vertical metres count separately, so that it matches the altitude from afar."""
        position, velocity = state.extrapolate_position(_LOOKAHEAD_S), state.velocity[:, -1:]
        lead_s = clip(compute_norms(_compute_offsets(position)) * _LEAD_S_PER_M, None, _MAX_LEAD_S)
        aim = position[:, -1:] + lead_s[..., None] * velocity * get_constant((1, 1, 0), position)
        low, high = _get_corners(state)
        aim[..., :2] = state.xp.minimum(state.xp.maximum(aim[..., :2], low + _MARGIN_M), high - _MARGIN_M)
        before, after = aim - state.memory["extrapolated_before"], aim - position
        level = compute_norms(before[..., :2]) - compute_norms(after[..., :2])
        return (level + abs(before[..., 2]) - abs(after[..., 2])) * state.get_group_mask(PURSUERS)

    @reward(-0.6)
    def bunching(self, state: State) -> Array:
        """For a pursuer: 0 with no teammate within 20 m on the level, and 1 beside one. A spread team can encircle."""
        nearest, _ = state.neighbours(1, among="own")
        offset = state.of_teammates(state.position, nearest)[:, :, 0] - state.position
        return clip(1 - compute_norms(offset[..., :2]) / _SPREAD_M, 0) * (nearest[..., 0] >= 0)

    @reward(1)
    def fleeing(self, state: State) -> Array:
        """Metres that the evader flies away from each pursuer, weighted from 0 at 25 m to 1 beside it."""
        position = state.extrapolate_position(_LOOKAHEAD_S)
        before = compute_norms(state.memory["extrapolated_before"][:, -1:] - position)
        after = compute_norms(_compute_offsets(position))
        return _sum_for_evader(state, (after - before) * clip(1 - after / _FLEEING_M, 0))

    @reward(1.2)
    def speed(self, state: State) -> Array:
        """Level metres that the evader flies. It would otherwise learn to avoid the pillars by hovering."""
        return compute_norms((state.position - state.position_before)[..., :2]) * state.get_group_mask(EVADER)

    @reward(-1)
    def danger(self, state: State) -> Array:
        """For the evader, summed over the pursuers: 0 for one that is 8 m away, and 1 for one that touches it."""
        distances = compute_norms(_compute_offsets(state.extrapolate_position(_LOOKAHEAD_S)))
        return _sum_for_evader(state, clip(1 - distances / _DANGER_M, 0))

    @reward(-1.5)
    def proximity(self, state: State) -> Array:
        """Near a solid: 0 when the body is 2 m from it, and 1 when they touch."""
        return compute_proximity(state, _MARGIN_M, _LOOKAHEAD_S)

    @reward(-2)
    def edge(self, state: State) -> Array:
        """Near the side of the bounds: 1 on it, and 0 at 2 m from it for a pursuer or 6 m for the evader."""
        position, (low, high) = state.extrapolate_position(_LOOKAHEAD_S)[..., :2], _get_corners(state)
        gap = state.xp.min(state.xp.minimum(position - low, high - position), axis=-1)
        return clip(1 - gap / state.xp.where(state.get_group_mask(EVADER), _EVADER_EDGE_M, _MARGIN_M), 0)


def _get_corners(state: State) -> list[Array]:
    """Return the south-west and the north-east corner of the bounds."""
    corners = zip(state.site.bounds.north, state.site.bounds.east, strict=True)
    return [get_constant(corner, state.position) for corner in corners]


def _sum_for_evader(state: State, values: Array) -> Array:
    """Return the sum of `values` (worlds, uavs) over the pursuers that moved for the evader, and 0 for the others."""
    return (values * state.moved)[:, :-1].sum(axis=1, keepdims=True) * state.get_group_mask(EVADER)


def _compute_offsets(position: Array) -> Array:
    """Return the offset from each UAV to the evader, which is the last."""
    return position[:, -1:] - position
