"""Keeping a moving marker in view, while the cart that carries it wanders among obstacles."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from ...core.arrays import Array, clip, copy_where, get_constant, get_namespace
from ..config.scene_config import Site, Span
from ..geometry.primitives import BOX, CENTRE, HALF, SHAPE, solid
from ..geometry.transforms import compute_norms, to_heading
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish, spread_starts, target_at
from ..state import State
from .base import Mission, compute_proximity
from .terms import ending, reward

_CART_SIZE, _CART_COLOUR = (2.6, 2.0, 0.5), "#33363b"
_KNOT_S = 3.0  # the cart's speed and turn are drawn this far apart, and change evenly in between
_SWERVE = math.radians(75)  # a second, when something is in the cart's way
_LOOKAHEAD_M, _LANE_M = 7.0, 2.5  # the cart swerves if an obstacle is within this length and half-width of its line
_EDGE_M = 20.0  # and it turns back when it is this near the square's edge
_STATION_M, _MARGIN_M = 10.0, 2.5  # of the `station` and `proximity` terms


class Follow(Mission):
    """One UAV starts behind the cart, facing it. The cart keeps to a square in the middle of the bounds, and steers
    round obstacles that stand a few metres apart."""

    supports_tensors: ClassVar[bool] = True
    needs_box: ClassVar[bool] = True
    training_weights: ClassVar[dict[str, float]] = {"crash": -40, "arrival": 0}

    side_m: float = Field(150, ge=3 * _EDGE_M)
    """The square's side."""
    speed_mps: Span = (1, 4)
    """The cart's speed wanders between these."""
    turn_dps: float = Field(40, ge=0, le=75)
    """It turns at random by up to this many degrees a second."""
    behind_m: PositiveFloat = 12
    """The UAV's level distance from the cart at the start."""
    altitude_m: PositiveFloat = 6
    """The UAV's altitude at the start."""
    leash_m: PositiveFloat = 25
    """The flight fails if the UAV is farther than this from the marker."""
    unseen_s: PositiveFloat = 3
    """It also fails after this long without a true box on the marker."""

    def team_size(self, site: Site) -> int:
        return 1

    def check(self, site: Site) -> None:
        if site.target is None:
            raise ValueError("target: is missing; add `target: {}` for the usual marker")
        if site.uavs.starts:
            raise ValueError("uavs.starts: the UAV starts behind the cart; remove this")
        if min(np.ptp(site.bounds.north), np.ptp(site.bounds.east)) < self.side_m:
            raise ValueError("mission.side_m: the square does not fit in the bounds; widen them")
        if math.hypot(self.behind_m, self.altitude_m) >= self.leash_m:
            raise ValueError("mission.behind_m: the UAV would start beyond `leash_m`; lower it")

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        assert site.target
        at, yaw = site.bounds.centre + rng.uniform(-1, 1, 2) * self.side_m / 4, rng.uniform(-np.pi, np.pi)
        marker = target_at(site, np.append(at, _CART_SIZE[2] + site.target.size[2] / 2), yaw)
        cart = solid("box", np.append(at, _CART_SIZE[2] / 2), _CART_SIZE, _CART_COLOUR, yaw)
        start = np.append(at - self.behind_m * np.array([math.cos(yaw), math.sin(yaw)]), self.altitude_m)
        starts, solids = spread_starts(site, rng, start[None]), np.array([marker, cart])
        return furnish(site, rng, starts, headings=np.array([yaw]), solids=solids, targets=1, moving=2)

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        max_count = len(site.obstacles) + sum(group.count for group in site.scatter)
        return {
            "obstacles": np.zeros((max_count + 1, 3)),  # north, east and radius; spare rows have no radius
            "controls": np.zeros((site.max_steps, 2)),  # the cart's speed and turn in each step
            "unseen": np.zeros(1, np.int64),  # steps since the last true box
            "sums": np.zeros(2),  # of steps in view, and of distances
        }

    def begin(self, state: State, world: int, layout: Layout, rng: np.random.Generator) -> None:
        site, known = state.site, state.memory["obstacles"][world]
        solids = layout.solids[layout.moving :][: len(known) - 1]
        half = solids[:, HALF : HALF + 2]
        known[: len(solids), :2] = solids[:, CENTRE : CENTRE + 2]
        known[: len(solids), 2] = np.where(solids[:, SHAPE] == BOX, compute_norms(half), half.max(axis=1))
        times, turn = np.arange(site.max_steps) * site.step_s / _KNOT_S, math.radians(self.turn_dps)
        knots = np.arange(int(times[-1]) + 2)
        for column, span in enumerate((self.speed_mps, (-turn, turn))):
            state.memory["controls"][world, :, column] = np.interp(times, knots, rng.uniform(*span, len(knots)))

    def advance(self, state: State, worlds: Array) -> None:
        xp, site, position, yaw = state.xp, state.site, state.poses[:, 0, :2], state.poses[:, 0, 3]
        controls = state.of_teammates(state.memory["controls"], clip(state.steps[..., None], None, site.max_steps - 1))
        speed, turn = controls[:, 0, 0, 0], controls[:, 0, 0, 1]
        turn = self._steer_within_bounds(turn, get_constant(site.bounds.centre, position) - position, yaw)
        yaw = yaw + _avoid_obstacles(turn, state.memory["obstacles"], position, yaw) * site.step_s
        position = position + xp.stack([xp.cos(yaw), xp.sin(yaw)], axis=1) * (speed * site.step_s)[:, None]
        copy_where(state.poses[..., :2], position[:, None], worlds)
        copy_where(state.poses[..., 3], yaw[:, None], worlds)

    def _steer_within_bounds(self, turn: Array, inward: Array, yaw: Array) -> Array:
        xp, (ahead, right) = get_namespace(turn), to_heading(inward, yaw).T
        is_near_edge = xp.max(abs(inward), axis=1) > self.side_m / 2 - _EDGE_M
        return xp.where(is_near_edge, clip(xp.atan2(right, ahead), -_SWERVE, _SWERVE), turn)

    def update(self, state: State) -> None:
        unseen, sums, seen = state.memory["unseen"], state.memory["sums"], self.in_view(state) & state.moved
        unseen[...] = (unseen + state.moved) * ~seen
        sums[:, :1] += seen
        sums[:, 1:] += compute_norms(self._compute_offset(state)) * state.moved

    def aims(self, state: State) -> Array:
        return state.poses[:, :1, :3]

    def _compute_offset(self, state: State) -> Array:
        return self.aims(state) - state.position

    def compute_figures(self, state: State) -> dict[str, Array]:
        in_view, distance = (state.memory["sums"] / clip(state.steps, 1)).T
        return {"share_in_view": in_view, "distance_m": distance}

    @ending()
    def left_behind(self, state: State) -> Array:
        return compute_norms(self._compute_offset(state)) > self.leash_m

    @ending()
    def lost_sight(self, state: State) -> Array:
        return state.memory["unseen"] * state.site.step_s >= self.unseen_s - 1e-9

    # It bootstraps because the UAV has no clock, and so cannot tell the last step from any other.
    @ending(success=True, bootstraps=True)
    def followed(self, state: State) -> Array:
        return state.steps >= state.site.max_steps

    @reward(0.5)
    def in_view(self, state: State) -> Array:
        """The marker has a true box."""
        return (state.true_boxes[:, :, 0] != 0).any(axis=-1)

    @reward(0.7)
    def station(self, state: State) -> Array:
        """All of it at a level distance of 10 m, and none at 20 m."""
        return 1 - abs(compute_norms(self._compute_offset(state)[..., :2]) / _STATION_M - 1)

    @reward(-0.5)
    def askew(self, state: State) -> Array:
        """For each radian between the heading and the marker."""
        offset = to_heading(self._compute_offset(state), state.yaw)
        return abs(state.xp.atan2(offset[..., 1], offset[..., 0]))

    @reward(-3)
    def proximity(self, state: State) -> Array:
        """Near a solid: nothing when the body is 2.5 m from it, and 1 when they touch."""
        return compute_proximity(state, _MARGIN_M)

    @reward(-20)
    def loss(self, state: State) -> Array:
        """For being left behind or losing sight."""
        return self.left_behind(state) | self.lost_sight(state)


def _avoid_obstacles(turn: Array, obstacles: Array, position: Array, yaw: Array) -> Array:
    """Swerve from the nearest obstacle that is in the way, and do not turn towards one that is alongside."""
    xp, radius = get_namespace(turn), obstacles[..., 2]
    offset = to_heading(obstacles[..., :2] - position[:, None], yaw[:, None])
    ahead, right = offset[..., 0], offset[..., 1]
    is_near = (radius > 0) & (ahead > -radius) & (ahead < radius + _LOOKAHEAD_M) & (abs(right) < radius + 2 * _LANE_M)
    blocks = is_near & (abs(right) < radius + _LANE_M)
    nearest = xp.argmin(xp.where(blocks, ahead, np.inf), axis=1, keepdims=True)
    side = xp.take_along_axis(right, nearest, axis=1)[:, 0]
    is_alongside = (is_near & (right * turn[:, None] > 0)).any(axis=1)
    return xp.where(blocks.any(axis=1), xp.copysign(xp.full_like(side, _SWERVE), -side), turn * ~is_alongside)
