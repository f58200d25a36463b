"""Rewards and endings: as methods of a mission, or as parts that a config adds to any mission."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from ...core.arrays import BoolArray, FloatArray
from ...core.components import Component
from ..state import State

_MARK = "skysweep_term"


class Reward(Component):
    """Subclass this for a reward term with options, and name it under `reward` in a config."""

    supports_tensors: ClassVar[bool] = False
    """Set it in the class itself if the term runs on `state.xp` arrays, so that it can stay on a GPU."""

    weight: float = 1
    """Multiplies the term."""

    @abstractmethod
    def __call__(self, state: State) -> FloatArray:
        """(worlds, uavs), or anything that broadcasts to it: (worlds, 1) rewards the whole team."""


class Ending(Component):
    """Subclass this for a termination term with options, and name it under `endings` in a scenario."""

    supports_tensors: ClassVar[bool] = False
    """As for `Reward`."""

    success: bool = False
    """The UAV's episode counts as a success."""
    bootstraps: bool = False
    """The episode is truncated, as by a time limit, so the learner bootstraps from its value."""

    @abstractmethod
    def __call__(self, state: State) -> BoolArray:
        """(worlds, uavs), or anything that broadcasts to it."""


@dataclass(frozen=True)
class RewardTerm:
    function: Callable[[State], Any]
    weight: float


@dataclass(frozen=True)
class TerminationTerm:
    function: Callable[[State], Any]
    success: bool = False
    bootstraps: bool = False


def reward[Method: Callable[..., Any]](weight: float) -> Callable[[Method], Method]:
    """Makes a mission's method a reward term. A config changes its weight as `reward.<name>`."""
    return _make_marker(RewardTerm, weight)


def ending[Method: Callable[..., Any]](success: bool = False, bootstraps: bool = False) -> Callable[[Method], Method]:
    """Makes a mission's method a termination term. See `Ending` for the two flags."""
    return _make_marker(TerminationTerm, success, bootstraps)


def _make_marker[Method: Callable[..., Any]](*mark: Any) -> Callable[[Method], Method]:
    def mark_method(method: Method) -> Method:
        setattr(method, _MARK, mark)
        return method

    return mark_method


def collect_terms(owner: object, kind: type) -> dict[str, Any]:
    """In the order in which they are written, a base class's first. An override that is not marked drops the term."""
    names = dict.fromkeys(name for cls in reversed(type(owner).__mro__) for name in vars(cls) if name[0] != "_")
    methods = {name: next(vars(cls)[name] for cls in type(owner).__mro__ if name in vars(cls)) for name in names}
    marks = {name: getattr(method, _MARK, (None,)) for name, method in methods.items()}
    return {name: kind(getattr(owner, name), *mark[1:]) for name, mark in marks.items() if mark[0] is kind}
