"""Actions that command a velocity."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from ...core.arrays import Array, cast_like, clip, get_constant, get_namespace
from ..config.scene_config import UavConfig
from ..config.specs import Spec
from .base import Action, Command


class VelocityAction(Action):
    """Three speeds as fractions of `uavs.max_speed_mps`, then a yaw rate if it turns."""

    supports_tensors: ClassVar[bool] = True

    frame: Literal["world", "heading"] = "world"
    """`world` is north, east and up. `heading` is forward, right and up, and implies `limit_level_speed`."""
    yaw: bool = False
    """A fourth value turns the UAV, as a fraction of `uavs.max_yaw_rate_dps`."""
    limit_level_speed: bool = False
    """Limit the horizontal speed in every direction, so that diagonal flight is no faster."""

    @property
    def turns(self) -> bool:
        return self.yaw

    @property
    def needs_heading(self) -> bool:
        return self.frame == "heading"

    def spec(self) -> Spec:
        return Spec((3 + self.yaw,), low=-1, high=1)

    def command(self, action: Array, yaw: Array, uavs: UavConfig) -> Command:
        xp, action = get_namespace(action), cast_like(action, yaw)
        first, second, up = (action[..., axis] * uavs.max_speed_mps[axis] for axis in range(3))
        if self.limit_level_speed or self.frame == "heading":
            norm = clip(xp.sqrt(action[..., 0] ** 2 + action[..., 1] ** 2), 1.0)
            first, second = first / norm, second / norm
        if self.frame == "heading":  # rotated once per step, as AirSim does, so the path does not bend with the turn
            cosine, sine = xp.cos(yaw), xp.sin(yaw)
            first, second = cosine * first - sine * second, sine * first + cosine * second
        yaw_rate_dps = action[..., 3] * uavs.max_yaw_rate_dps if self.yaw else None
        return Command(xp.stack([first, second, up], axis=-1), yaw_rate_dps)


Fraction = Annotated[float, Field(ge=-1, le=1)]
_FORWARD_MOVES = (1, 0, 0, 0), (0.8, 0, 0, -0.5), (0.8, 0, 0, 0.5)
_LATERAL_MOVES = (0.3, -0.7, 0, 0), (0.3, 0.7, 0, 0), (0, 0, 0, -1), (0, 0, 0, 1)
_VERTICAL_MOVES = (0.5, 0, 0.5, 0), (0.5, 0, -0.5, 0)


class DiscreteAction(Action):
    """One of a list of moves."""

    supports_tensors: ClassVar[bool] = True

    frame: Literal["world", "heading"] = "heading"
    """As for `velocity`."""
    moves: tuple[tuple[Fraction, Fraction, Fraction, Fraction], ...] = Field(
        _FORWARD_MOVES + _LATERAL_MOVES + _VERTICAL_MOVES, min_length=2, max_length=256, validate_default=True
    )
    """Each is a `velocity` action with its yaw rate: four fractions in -1..1."""

    @property
    def turns(self) -> bool:
        return any(move[3] for move in self.moves)

    @property
    def needs_heading(self) -> bool:
        return self.frame == "heading"

    def spec(self) -> Spec:
        return Spec((), "choice", "int64", low=0, high=len(self.moves) - 1)

    def command(self, action: Array, yaw: Array, uavs: UavConfig) -> Command:
        velocity_action = VelocityAction.model_construct(frame=self.frame, yaw=self.turns)
        return velocity_action.command(get_constant(self.moves, yaw)[action], yaw, uavs)
