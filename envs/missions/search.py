"""Search and rescue: a team that cannot talk sweeps a square with downward cameras, and confirms each marker in it."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from ...core.arrays import Array, FloatArray, cast_like, clip, copy_where, get_constant, may_have_any
from ..config.scene_config import Site
from ..geometry.bounding_boxes import compute_iou
from ..geometry.primitives import GONE
from ..geometry.transforms import compute_norms
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish, spread_starts, target_at
from ..state import State
from .base import Mission
from .marker import MIN_OVERLAP
from .terms import ending, reward

_CELLS = 30  # along each side of the square, for counting the ground seen
_CLOSING_M = 15.0  # the `closing` term begins this far from a marker, about where it comes into view
_APART_M = 10.0
_STALE_S = 45.0


class Search(Mission):
    """The square lies in the middle of the bounds. A confirmed marker is taken away."""

    supports_tensors: ClassVar[bool] = True
    needs_box: ClassVar[bool] = True
    training_weights: ClassVar[dict[str, float]] = {"crash": -60, "arrival": 0}

    side_m: PositiveFloat = 120
    """The square's side."""
    markers: int = Field(3, ge=1, le=16)
    """How many lie in it, each anywhere."""
    confirm_m: PositiveFloat = 3
    """A UAV confirms a marker when it is within this level distance, with its own box on it."""

    def check(self, site: Site) -> None:
        super().check(site)
        if site.target is None:
            raise ValueError("target: is missing; add `target: {}` for the usual marker")
        if min(np.ptp(site.bounds.north), np.ptp(site.bounds.east)) < self.side_m:
            raise ValueError("mission.side_m: the square does not fit in the bounds; widen them")

    def get_square(self, site: Site) -> FloatArray:
        """(2, 2): its spans to the north and to the east."""
        return np.add.outer(site.bounds.centre, (-self.side_m / 2, self.side_m / 2))

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        assert site.target
        low, high = self.get_square(site).T
        positions, height = rng.uniform(low, high, (self.markers, 2)), site.target.size[2] / 2
        solids = np.array([target_at(site, np.append(at, height), rng.uniform(0, np.pi)) for at in positions])
        return furnish(site, rng, spread_starts(site, rng), solids=solids, targets=self.markers, moving=self.markers)

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        uavs = self.team_size(site)
        return {
            "found_s": np.zeros(self.markers),  # when each marker was confirmed; 0 until then
            "confirms": np.zeros((uavs, self.markers), bool),  # in this step
            "seen": np.zeros((_CELLS, _CELLS), bool),  # by any UAV
            "fresh": np.zeros((_CELLS, _CELLS), np.float32),  # 1 when its strip's UAV sees it, and fading to 0
            "newly_seen": np.zeros(uavs),  # cells, in this step
            "freshened": np.zeros(uavs),
        }

    def update(self, state: State) -> None:
        self._confirm_markers(state)
        self._update_coverage(state)

    def _confirm_markers(self, state: State) -> None:
        found_s, confirms = state.memory["found_s"], state.memory["confirms"]
        is_near = _compute_ranges(state, state.position) < self.confirm_m
        confirms[...] = is_near & state.moved[..., None] & (found_s == 0)[:, None]
        if may_have_any(confirms):
            confirms &= compute_iou(state.box[:, :, None, :4], state.true_boxes) >= MIN_OVERLAP
            found = confirms.any(axis=1)
            copy_where(found_s, state.xp.max(state.steps, axis=1, keepdims=True) * state.site.step_s, found)
            copy_where(state.poses[..., 2], GONE, found)

    def _update_coverage(self, state: State) -> None:
        """A cell counts as seen when the top of a marker on it would be in the frame of a UAV that heads north."""
        site, memory, xp, freshness = state.site, state.memory, state.xp, state.memory["fresh"]
        assert site.target
        if "coverage" not in state.cache:
            cells, uavs = np.arange(_CELLS), np.arange(state.shape[1])[:, None]
            centres = self.get_square(site)[:, :1] + (cells + 0.5) * self.side_m / _CELLS
            # Without this slope and the square below, a UAV can settle into a short loop at the near end of its strip.
            slope = np.linspace(0.6, 1.6, _CELLS, dtype=np.float32)[:, None]
            strips = (cells * len(uavs) // _CELLS == uavs).astype(np.float32)
            state.cache["coverage"] = [state.backend.from_numpy(array) for array in (centres, slope, strips)]
        centres, slope, strips = state.cache["coverage"]
        altitude = clip(state.position[..., 2], None, site.uavs.altitude_band[1])  # or climbing would pay
        radius = (altitude - site.target.size[2]) * math.tan(math.radians(site.uavs.camera.fov_deg) / 2)
        in_frame = abs(centres - state.position[..., :2, None]) < (radius * state.moved)[..., None, None]
        rows, columns = (cast_like(in_frame[:, :, axis], freshness) for axis in range(2))
        memory["newly_seen"][...] = (rows @ cast_like(~memory["seen"], freshness) * columns).sum(axis=-1)
        memory["seen"] |= rows.mT @ columns > 0

        strip_columns = columns * strips
        memory["freshened"][...] = (rows @ ((1 - freshness) ** 2 * slope) * strip_columns).sum(axis=-1)
        freshness -= cast_like(state.stepped, freshness)[:, None, None] * (site.step_s / _STALE_S)
        freshness[...] = xp.maximum(freshness, rows.mT @ strip_columns)

    def aims(self, state: State) -> Array:
        """The nearest marker that is left."""
        xp, remaining = state.xp, (state.memory["found_s"] == 0)[:, None]
        nearest = xp.argmin(xp.where(remaining, _compute_ranges(state, state.position), np.inf), axis=-1)
        markers = state.of_teammates(state.poses[..., :3], nearest[..., None])[:, :, 0]
        return xp.where(remaining.any(axis=-1, keepdims=True), markers, np.nan)

    def compute_figures(self, state: State) -> dict[str, Array]:
        xp, found_s = state.xp, state.memory["found_s"]
        return {
            "markers_found": (found_s > 0).sum(axis=1),
            "time_to_find_s": xp.where((found_s > 0).all(axis=1), xp.max(found_s, axis=1), np.nan),
            "ground_covered": state.memory["seen"].sum(axis=(1, 2)) / _CELLS**2,
        }

    # It bootstraps so that finding the last marker does not cost the team the reward for the ground that is left.
    @ending(success=True, bootstraps=True)
    def all_found(self, state: State) -> Array:
        return (state.memory["found_s"] > 0).all(axis=1, keepdims=True)

    @reward(25)
    def confirmed(self, state: State) -> Array:
        """For each marker that this UAV confirms."""
        return state.memory["confirms"].sum(axis=-1)

    @reward(2)
    def closing(self, state: State) -> Array:
        """Metres gained towards markers that are near. Flying past one earns nothing in all."""
        is_open = (state.memory["found_s"] == 0) | state.memory["confirms"].any(axis=1)
        before, now = (
            clip(_compute_ranges(state, at), None, _CLOSING_M) for at in (state.position_before, state.position)
        )
        return ((before - now) * is_open[:, None]).sum(axis=-1)

    @reward(0.1)
    def ground(self, state: State) -> Array:
        """For each thousandth of the square that this UAV is the first to see."""
        return state.memory["newly_seen"] * (1000 / _CELLS**2)

    @reward(0.6)
    def patrol(self, state: State) -> Array:
        """For each thousandth of the square that it sees in its own strip. Ground regains its worth over 45 s, so a
        marker that was missed gets another chance, and is worth more to the north. The strips run north, and go from
        west to east by UAV."""
        return state.memory["freshened"] * (1000 / _CELLS**2)

    @reward(-4)
    def company(self, state: State) -> Array:
        """Within 10 m of a teammate. UAVs do not sense one another, so only habit can keep them apart."""
        return clip(1 - state.spacing / _APART_M, 0)

    @reward(-0.1)
    def outside(self, state: State) -> Array:
        """For each metre outside the square."""
        offset = state.position[..., :2] - get_constant(state.site.bounds.centre, state.position)
        return compute_norms(clip(abs(offset) - self.side_m / 2, 0))


def _compute_ranges(state: State, position: FloatArray) -> FloatArray:
    """(worlds, uavs, markers): level distances."""
    return compute_norms(state.poses[:, None, :, :2] - position[:, :, None, :2])
