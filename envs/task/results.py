"""What a step and an episode of the batched environment give."""

from dataclasses import dataclass, field

from ...core.arrays import Array, FloatArray, IntArray
from ..sensors.sensor_set import Observation

Seed = int | tuple[int, ...]


@dataclass(frozen=True)
class Episode:
    world: int
    seed: Seed
    outcomes: IntArray  # (uavs,), numbered as in `Task.outcomes`; FLYING for a UAV that was deactivated
    steps: IntArray  # (uavs,)
    rewards: FloatArray  # (uavs, terms), summed over the episode
    ends: FloatArray  # (uavs, 3)
    aims: FloatArray  # (uavs, 3), each UAV's last goal or target; NaN if it had none
    success: bool
    figures: dict[str, float] = field(default_factory=dict)  # the mission's own
    group_success: dict[str, bool] = field(default_factory=dict)  # in a scenario that has groups

    @property
    def target(self) -> FloatArray:
        return self.aims[0]


@dataclass(frozen=True)
class StepResult:
    """Masks and values are (worlds, uavs) unless noted. The next step overwrites the images of an observation."""

    observation: Observation  # by sensor, or as `GROUP/SENSOR`; meaningful for UAVs that are `acting` or have `moved`
    observations: dict[str, Observation]  # by group and sensor, (worlds, the group's uavs, ...)
    acting: Array  # the next step takes these UAVs' actions
    moved: Array  # these UAVs' last actions were applied, and `reward` and `outcome` are their results
    reward: Array
    reward_terms: Array  # (terms, worlds, uavs), for the terms in `Task.weighted_reward_names`
    outcome: Array
    started: Array  # (worlds,), shows the first observation of an episode
    lost: Array  # (worlds,), its simulator failed: the action in flight is void, and the episode starts again
    finished: list[Episode]  # each of these environments waits for `begin`; empty with automatic resets
    lapsed: Array | None = None  # the vehicle dropped its command for a while, so the step is not the action's result
