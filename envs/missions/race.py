"""Passing a track's gates in order, as fast as possible."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from ...core.arrays import Array, FloatArray, cast_like, copy_where, get_constant, may_have_any
from ...core.settings import Settings
from ..config.scene_config import Point, Site
from ..geometry.primitives import solid
from ..geometry.transforms import compute_norms, to_heading, to_world
from ..layouts.layout import Layout
from ..layouts.layout_builder import furnish, spread_starts
from ..readings import BODY_RATES
from ..state import State
from .base import Mission
from .terms import ending, reward

_FRAME_DEPTH_M, _FRAME_COLOUR = 0.02, "#f2711c"
_MISS_RANGE_M = 3.0  # a crossing of the gate's plane farther from its centre is no attempt to pass
_MAX_START_SPEED_MPS = 10.0


class GateConfig(Settings):
    at: Point
    """The centre of its opening."""
    heading_deg: float
    """The direction in which it is passed, clockwise from north."""


@dataclass(frozen=True)
class RaceLayout(Layout):
    first_gate: int = 0


class Race(Mission):
    """A gate is passed when the UAV's centre crosses its plane along its heading, with the whole body inside the
    opening. `state.memory["gates"]` holds the centre and heading of the next two gates, for the `gates` sensor."""

    supports_tensors: ClassVar[bool] = True
    training_weights: ClassVar[dict[str, float]] = {"crash": -4, "arrival": 0}

    gates: tuple[GateConfig, ...] = Field(min_length=1, max_length=256)
    """One lap, in order."""
    gate_count: int | None = Field(None, ge=1, le=10_000)
    """How many gates must be passed, lap after lap. By default one lap."""
    opening_m: PositiveFloat = 1.2
    """The side of a gate's square opening."""
    frame_m: PositiveFloat = 0.3
    """The width of the solid frame around it."""
    random_start_fraction: float = Field(0, ge=0, le=1)
    """This fraction of episodes starts in motion near a random gate. Training uses at least 0.9."""
    miss_fails: bool = False
    """Crossing the next gate's plane beside its opening ends the flight, as it does in training."""

    def check(self, site: Site) -> None:
        if len(site.uavs.starts) != 1:
            raise ValueError(f"uavs.starts: expected one start for a race, got {len(site.uavs.starts)}")
        if self.opening_m <= 2 * site.vehicle.radius_m:
            raise ValueError(
                f"mission.opening_m: expected more than the vehicle's diameter {2 * site.vehicle.radius_m:g}, "
                f"got {self.opening_m:g}"
            )
        for index, gate in enumerate(self.gates):
            if not all(low < value < high for value, (_, (low, high)) in zip(gate.at, site.bounds, strict=True)):
                raise ValueError(f"mission.gates.{index}.at: expected a point inside `bounds`, got {list(gate.at)}")

    def for_training(self) -> Self:
        return self.model_copy(
            update={"random_start_fraction": max(self.random_start_fraction, 0.9), "miss_fails": True}
        )

    def get_gate_poses(self) -> tuple[tuple[float, ...], ...]:
        """Return each gate's north, east, altitude and heading in radians."""
        return tuple((*gate.at, math.radians(gate.heading_deg)) for gate in self.gates)

    def get_gate_count(self) -> int:
        return self.gate_count or len(self.gates)

    def draw(self, site: Site, rng: np.random.Generator) -> Layout:
        poses, first_gate, motion = np.array(self.get_gate_poses()), 0, dict[str, Any]()
        starts = spread_starts(site, rng)
        if rng.random() < self.random_start_fraction:
            first_gate = int(rng.integers(len(poses)))
            starts, motion = _draw_flying_start(poses[first_gate - 1], poses[first_gate], rng)
        frames = _make_frames(self.get_gate_poses(), self.opening_m, self.frame_m)
        layout = furnish(site, rng, starts, goals=poses[None, first_gate, :3], solids=frames, **motion)
        return RaceLayout(**vars(layout), first_gate=first_gate)

    def memory(self, site: Site) -> dict[str, NDArray[Any]]:
        return {
            "gates": np.zeros((1, 2, 4)),
            "first_gate": np.zeros(1, np.int64),
            "passed_count": np.zeros(1, np.int64),
            "passed": np.zeros(1, bool),  # in this step
            "missed": np.zeros(1, bool),
            "passed_at_s": np.zeros(1),
        }

    def begin(self, state: State, world: int, layout: Layout, rng: np.random.Generator) -> None:
        assert isinstance(layout, RaceLayout)
        state.memory["first_gate"][world] = first = layout.first_gate
        state.memory["gates"][world] = np.take(self.get_gate_poses(), [first, first + 1], axis=0, mode="wrap")

    def update(self, state: State) -> None:
        xp, memory, heading = state.xp, state.memory, state.memory["gates"][..., 0, 3]
        before, after = (to_heading(point - state.goals, heading) for point in (state.position_before, state.position))
        crosses = (before[..., 0] < 0) & (after[..., 0] >= 0) & state.moved
        fraction = before[..., 0] / xp.where(crosses, before[..., 0] - after[..., 0], 1.0)
        crossing = abs(before + fraction[..., None] * (after - before))
        offset = xp.maximum(crossing[..., 1], crossing[..., 2])
        memory["passed"][...] = passed = crosses & (offset <= self.opening_m / 2 - state.max_radius_m)
        memory["missed"][...] = crosses & ~passed & (offset < _MISS_RANGE_M)
        memory["passed_count"] += passed
        copy_where(memory["passed_at_s"], (cast_like(state.steps, fraction) - 1 + fraction) * state.site.step_s, passed)

    def retarget(self, state: State) -> None:
        memory = state.memory
        if may_have_any(memory["passed"]):
            first = (memory["first_gate"] + memory["passed_count"])[..., None]
            indices = (first + get_constant((0, 1), first)) % len(self.gates)
            memory["gates"][...] = get_constant(self.get_gate_poses(), state.position)[indices]
            state.goals[...] = memory["gates"][..., 0, :3]

    def compute_figures(self, state: State) -> dict[str, Array]:
        time_s = state.xp.where(state.succeeded, state.memory["passed_at_s"], np.nan)
        return {"race_time_s": time_s[:, 0], "gates_passed": cast_like(state.memory["passed_count"], time_s)[:, 0]}

    # It bootstraps because the UAV does not count gates, and so cannot tell the last from any other.
    @ending(success=True, bootstraps=True)
    def finished(self, state: State) -> Array:
        return state.memory["passed_count"] >= self.get_gate_count()

    @ending()
    def missed_gate(self, state: State) -> Array:
        return state.memory["missed"] & self.miss_fails

    @reward(1)
    def progress(self, state: State) -> Array:
        """Metres gained along the straight lines from gate to gate."""
        following = state.memory["gates"][..., 1, :3]
        beyond = compute_norms(following - state.position) - compute_norms(following - state.goals)
        return state.distance_before - state.xp.where(state.memory["passed"], beyond, state.distance)

    @reward(1)
    def gate(self, state: State) -> Array:
        """For each gate that is passed."""
        return state.memory["passed"]

    @reward(-4)
    def miss(self, state: State) -> Array:
        """For crossing the next gate's plane beside its opening."""
        return state.memory["missed"]

    @reward(-0.001)
    def rotation(self, state: State) -> Array:
        """The magnitude of the body rates, in rad/s."""
        return compute_norms(state.motion[..., BODY_RATES : BODY_RATES + 3])


@lru_cache(maxsize=8)
def _make_frames(poses: tuple[tuple[float, ...], ...], opening_m: float, frame_m: float) -> FloatArray:
    """Return four boxes for each gate: two posts and two bars."""
    offset_m, outer_m = (opening_m + frame_m) / 2, opening_m + 2 * frame_m
    parts = [((0.0, side * offset_m, 0.0), (frame_m, outer_m)) for side in (-1, 1)]
    parts += [((0.0, 0.0, side * offset_m), (outer_m, frame_m)) for side in (-1, 1)]
    return np.array(
        [
            solid(
                "box", centre + to_world(np.array(offset), np.array(yaw)), (_FRAME_DEPTH_M, *size), _FRAME_COLOUR, yaw
            )
            for *centre, yaw in poses
            for offset, size in parts
        ]
    )


def _draw_flying_start(
    previous: FloatArray, target: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, dict[str, Any]]:
    """Return a start just past the `previous` gate or shortly before the `target`, and its motion for `furnish`."""
    gate, distance_m = (previous, 0.4) if rng.random() < 0.5 else (target, -rng.uniform(1, 3))
    start = gate[:3] + to_world(np.array([distance_m, *rng.uniform(-0.3, 0.3, 2)]), gate[3])
    bearing = gate[3] + rng.uniform(-0.3, 0.3)
    velocity = rng.uniform(0.1, 1) * _MAX_START_SPEED_MPS * np.array([[math.cos(bearing), math.sin(bearing), 0]])
    motion = {
        "velocities": velocity,
        "tilts": rng.uniform(-0.7, 0.7, (1, 2)),
        "headings": rng.uniform(-np.pi, np.pi, 1),
    }
    return start[None], motion
