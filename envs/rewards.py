"""A config's `reward` section, and the weighted terms that it gives with a mission."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, WrapValidator

from ..core.arrays import BoolArray, FloatArray, IntArray
from ..core.components import ComponentRegistry
from ..core.errors import SkysweepError
from ..core.settings import Settings, import_named, suggest_name
from .config.termination import Outcome
from .missions import Mission, Reward
from .missions.terms import RewardTerm
from .state import State

__all__ = ["Move", "Outcome", "RewardWeights"]

_USER_TERM = ComponentRegistry(Reward, {})
_WEIGHT = TypeAdapter(Annotated[float, Field(allow_inf_nan=False)])


@dataclass(frozen=True)
class Move:
    """One step of n UAVs, as a function under `reward.custom` sees it."""

    action: FloatArray  # (n, ...), within its limits
    position: FloatArray  # (n, 3), after the step
    distance_before: FloatArray  # (n,), to the goal, which for `marker` is the centre of the known region
    distance: FloatArray
    area_before: FloatArray  # (n,), of the detection box, as a fraction of the frame
    area: FloatArray
    searching: BoolArray  # (n,), within `marker`'s search radius
    spacing: FloatArray  # (n,), to the nearest teammate, in multiples of `min_separation`; infinite without one
    outcome: IntArray  # (n,), an Outcome

    @classmethod
    def from_state(cls, state: State, mission: Mission) -> Self:
        searching = mission.searching(state)
        spacing = state.spacing / max(state.site.uavs.min_separation, 1e-9)
        kinematics = state.action, state.position, state.distance_before, state.distance
        areas = state.box_before[..., 4], state.box[..., 4]
        arrays: list[Any] = [*kinematics, *areas, searching, spacing, state.outcome]
        return cls(*(array[state.moved] for array in arrays))


def _parse_weight_or_term(value: Any, handler: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a numeric reward weight or a reward term, got {value!r}")
    is_term = isinstance(value, Mapping | Reward) or (isinstance(value, str) and ":" in value)
    return _USER_TERM.build(value) if is_term else _WEIGHT.validate_python(value)


class RewardWeights(Settings):
    """Each key is one of the mission's terms with its weight, or a name for your own `Reward` with its `kind`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, WrapValidator(_parse_weight_or_term)]] = Field(init=False)

    custom: dict[str, float] = Field(default_factory=dict)
    """`module:name` of a function of a `Move`, and its weight."""

    def over(self, defaults: Mapping[str, float]) -> Self:
        """With `defaults` for the terms that it does not name."""
        return type(self)(**{**defaults, **self.__pydantic_extra__}, custom=self.custom)

    def check_names(self, mission: Mission) -> None:
        known = list(mission.rewards())
        for name, value in self.__pydantic_extra__.items():
            if name not in known and not isinstance(value, Reward):
                raise SkysweepError(f"reward.{name}: unknown key; {suggest_name(name, [*known, 'custom'])}")


@dataclass(frozen=True)
class WeightedReward:
    function: Callable[[State], Any]
    weights: FloatArray  # (uavs,)


def collect_rewards(mission: Mission, weights: RewardWeights, groups: Sequence[Any]) -> dict[str, WeightedReward]:
    """Return every term by name, with each UAV's weight. `groups` are the scenario's `agent_groups`."""
    weights.check_names(mission)
    terms = mission.rewards()
    for name, value in (weights.model_extra or {}).items():
        terms[name] = (
            RewardTerm(value, value.weight) if isinstance(value, Reward) else RewardTerm(terms[name].function, value)
        )
    for path, weight in weights.custom.items():
        terms[path.replace(":", ".")] = RewardTerm(_adapt_move_function(import_named(path), mission), weight)
    for group in groups:
        if unknown := [name for name in group.config.reward if name not in terms]:
            raise SkysweepError(f"groups.{group.name}.reward: expected one of {', '.join(terms)}, got {unknown[0]!r}")
    counts = [group.count for group in groups]
    return {
        name: WeightedReward(
            term.function, np.repeat([group.config.reward.get(name, term.weight) for group in groups], counts)
        )
        for name, term in terms.items()
    }


def _adapt_move_function(function: Callable[[Move], FloatArray], mission: Mission) -> Callable[[State], FloatArray]:
    def compute_term(state: State) -> FloatArray:
        values, count = np.zeros(state.shape), int(state.moved.sum())
        result = np.asarray(function(Move.from_state(state, mission))) if count else np.zeros(0)
        if result.shape not in ((), (count,)) or result.dtype.kind not in "biuf":
            raise SkysweepError(
                f"reward.custom: expected {count} numbers from {function.__name__}, got {result.dtype} {result.shape}"
            )
        values[state.moved] = result
        return values

    return compute_term
