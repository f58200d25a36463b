"""The true state of a batch of environments. Missions and critics read it; no policy does."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

import numpy as np

from ..core.arrays import NUMPY, Array, Backend, cast_like, clip
from .config.scene_config import Site
from .config.specs import Spec
from .config.termination import Outcomes
from .geometry.bounding_boxes import BOX_VALUES
from .geometry.primitives import POSE
from .geometry.transforms import compute_norms
from .layouts.layout import Layout
from .readings import ATTITUDE, MOTION_COLUMNS, VELOCITY

Among = Literal["own", "others", "all"]
"""Which UAVs a query covers: those of the asking UAV's own group, those of the other groups, or both."""


class Geometry(Protocol):
    """Queries that run in compiled kernels."""

    def compute_clearance(self, position: Array, mask: Array, max_distance_m: float) -> Array: ...

    def find_line_of_sight(self, position: Array, pairs: Array) -> Array: ...

    def find_nearest(
        self, position: Array, mask: Array, count: int, range_m: float, candidates: Array | None
    ) -> tuple[Array, Array]: ...


class State:
    """Arrays are (worlds, uavs, ...) unless noted, in metres, seconds and radians, along north, east and up.

    A term's result counts only where `moved` is set, so it may be anything finite elsewhere. Terms get read-only
    arrays, and a mission's hooks may write to `memory`, `goals` and `poses`.

    Attributes:
        site: The scenario.
        shape: The numbers of environments and of UAVs.
        xp: The array namespace, which is NumPy unless the component sets `supports_tensors`.
        groups: The slice of the UAV axis that each group has, by its name.
        position: At the end of this step, or at the point of contact if the step ended in a crash.
        position_before: At the start of this step.
        motion: (..., 12): velocity, then roll, pitch and yaw, the body rates and the specific force.
        goals: Where each UAV has been told to go.
        action: The latest action, within its limits. Where groups' actions differ, shorter ones end in zeros.
        box: (..., 5): the detector's box, and `box_before` that of the step before.
        true_boxes: (..., targets, 4): the ground-truth box of each target.
        poses: (worlds, solids, 4): the centre and yaw of each target and moving solid. If the mission sets
            `tilts_solids`, the roll and the pitch follow.
        drift: (worlds, 3): what is added to velocity commands.
        radius_m: (uavs,): each vehicle's radius.
        steps: How many steps each UAV has taken in this episode.
        present: The UAV is in the world at the end of this step, even if that is its last.
        moved: The UAV took this step.
        contact: The UAV touched a solid or the ground in this step.
        hazard: The `Outcome` that zones, bounds and contacts gave in this step, or 0.
        outcome: How each flight has ended, in this step or before; 0 if it has not.
        memory: The mission's own arrays, each (worlds, ...).
        cache: Whatever a mission computes once from the site.
    """

    EPISODE_ARRAYS = ("position", "motion", "goals", "action", "poses", "drift", "steps", "outcome")
    STEP_ARRAYS = ("position_before", "box", "box_before", "true_boxes", "present", "moved", "contact", "hazard")

    def __init__(
        self,
        site: Site,
        env_count: int,
        groups: Mapping[str, slice],
        radius_m: Array,
        action: Spec,
        outcomes: Outcomes,
        geometry: Geometry,
        first_layout: Layout,
        backend: Backend = NUMPY,
    ) -> None:
        self.shape = shape = (env_count, len(radius_m))
        self.site, self.groups, self.outcomes, self.geometry = site, dict(groups), outcomes, geometry
        self.backend, self.xp, zeros = backend, backend.xp, backend.make_zeros
        self.position, self.position_before, self.goals = (zeros((*shape, 3)) for _ in range(3))
        self.motion = zeros((*shape, MOTION_COLUMNS))
        self.has_goals = first_layout.goals is not None
        self.action = zeros((*shape, *action.shape), action.dtype)
        self.box, self.box_before = (zeros((*shape, BOX_VALUES), np.float32) for _ in range(2))
        self.true_boxes = zeros((*shape, first_layout.targets, 4))
        pose_size = 6 if getattr(getattr(site, "mission", None), "tilts_solids", False) else 4
        self.poses = zeros((env_count, max(first_layout.targets, first_layout.moving), pose_size))
        self.drift = zeros((env_count, 3))
        self.radius_m, self.max_radius_m = backend.from_numpy(radius_m), float(radius_m.max())
        self.steps, self.outcome = (zeros(shape, np.int64) for _ in range(2))
        self.present, self.moved, self.contact = (zeros(shape, bool) for _ in range(3))
        self.hazard = zeros(shape, np.int8)
        self.memory: dict[str, Array] = {}
        self.cache: dict[str, Any] = {}
        self.observations: Mapping[str, Mapping[str, Array]] = {}  # by group and sensor, for radios to carry

        group_indices = np.concatenate([np.full(uavs.stop - uavs.start, i) for i, uavs in enumerate(groups.values())])
        same_group = group_indices[:, None] == group_indices
        is_other = ~np.eye(len(same_group), dtype=bool)
        pairs = {"own": same_group & is_other, "others": ~same_group, "all": is_other}
        self._candidates = {among: backend.from_numpy(mask) for among, mask in pairs.items()}
        self._group_masks = {name: backend.from_numpy(group_indices == i) for i, name in enumerate(groups)}
        self._succeeds = backend.from_numpy(outcomes.succeeds)
        self._env_indices = backend.from_numpy(np.arange(env_count))
        self._derived: dict[Any, Any] = {}

    def reset_env(self, env_index: int, layout: Layout) -> None:
        """Start an episode in one environment of a NumPy state."""
        for array in self.get_episode_arrays():
            array[env_index] = 0
        self.position[env_index], self.drift[env_index] = layout.starts, layout.drift
        if layout.headings is not None:
            self.yaw[env_index] = layout.headings
        if layout.goals is not None:
            self.goals[env_index] = layout.goals
        if count := self.poses.shape[1]:
            self.poses[env_index] = layout.solids[:count, POSE[: self.poses.shape[2]]]
        self.position_before[env_index], self.present[env_index] = layout.starts, True
        self.clear_derived()

    def get_episode_arrays(self) -> list[Array]:
        """Return the arrays whose rows a reset replaces."""
        return [*(getattr(self, name) for name in self.EPISODE_ARRAYS), *self.memory.values()]

    def clear_derived(self) -> None:
        self._derived.clear()

    def _get_derived(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self._derived:
            self._derived[key] = result = compute()
            for array in result if isinstance(result, tuple) else (result,):
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False
        return self._derived[key]

    @property
    def velocity(self) -> Array:
        return self.motion[..., VELOCITY : VELOCITY + 3]

    @property
    def yaw(self) -> Array:
        return self.motion[..., ATTITUDE + 2]

    @property
    def stepped(self) -> Array:
        """(worlds,): some UAV took this step."""
        return self.moved.any(axis=1)

    @property
    def succeeded(self) -> Array:
        """The UAV's flight has ended in a success."""
        return self._succeeds[self.outcome]

    @property
    def failed(self) -> Array:
        """The UAV's flight has ended in any other way."""
        return (self.outcome != 0) & ~self.succeeded

    @property
    def distance(self) -> Array:
        """To the UAV's own goal."""
        return self._get_derived("distance", lambda: compute_norms(self.goals - self.position))

    @property
    def distance_before(self) -> Array:
        """To the same goal, at the start of this step."""
        return self._get_derived("distance_before", lambda: compute_norms(self.goals - self.position_before))

    @property
    def spacing(self) -> Array:
        """To the nearest UAV of the same group; infinite without one."""
        return self.neighbours(1)[1][..., 0]

    def get_group_mask(self, group: str) -> Array:
        """Return (uavs,): whether each UAV belongs to `group`."""
        return self._group_masks[group]

    def get_pair_mask(self, among: Among) -> Array:
        """Return (uavs, uavs): whether the second UAV is another one that `among` covers for the first."""
        return self._candidates[among]

    def find_line_of_sight(self, pairs: Array) -> Array:
        """Return (worlds, uavs, uavs): whether `pairs` is set and no solid lies between those two UAVs."""
        return self.geometry.find_line_of_sight(self.position, pairs)

    def neighbours(self, count: int, range_m: float = np.inf, among: Among = "own") -> tuple[Array, Array]:
        """Return other UAVs' indices and distances (worlds, uavs, count), nearest first; -1 and infinity for none."""
        candidates = None if among == "all" or (among == "own" and len(self.groups) == 1) else self._candidates[among]
        return self._get_derived(
            (count, range_m, among),
            lambda: self.geometry.find_nearest(self.position, self.present, count, range_m, candidates),
        )

    def of_teammates(self, values: Array, indices: Array) -> Array:
        """Return `values` (worlds, uavs, k) of the UAVs that `neighbours` gave, as (worlds, uavs, count, k)."""
        rows = clip(indices, 0) + self._env_indices[:, None, None] * values.shape[1]
        rows = self.xp.take(values.reshape(-1, *values.shape[2:]), rows.reshape(-1), axis=0)
        return rows.reshape(*indices.shape, *values.shape[2:])

    def extrapolate_position(self, lookahead_s: float) -> Array:
        """Return where each UAV would be after `lookahead_s` at its present velocity."""
        return self.position + lookahead_s * self.velocity if lookahead_s else self.position

    def clearance(self, reach_m: float, lookahead_s: float = 0.0) -> Array:
        """Return the distance from each UAV's centre to the nearest solid, or `reach_m` if none is nearer.

        With `lookahead_s`, it is measured from the extrapolated position.
        """
        return self.geometry.compute_clearance(self.extrapolate_position(lookahead_s), self.present, reach_m)

    def team_mean(self, values: Array) -> Array:
        """Return the mean of (worlds, uavs, ...) over the present UAVs of each UAV's own group.

        The result broadcasts to the shape of `values`.
        """
        weights = cast_like(self.present, self.position).reshape(*self.shape, *[1] * (values.ndim - 2))
        weighted, means = values * weights, []
        for uavs in self.groups.values():
            mean = weighted[:, uavs].sum(axis=1, keepdims=True) / clip(weights[:, uavs].sum(axis=1, keepdims=True), 1)
            if len(self.groups) == 1:
                return mean
            means.append(self.xp.broadcast_to(mean, weighted[:, uavs].shape))
        return self.xp.concat(means, axis=1)
