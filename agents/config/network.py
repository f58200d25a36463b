"""The `network` section of a config."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ...core.settings import Settings

EVERY_INPUT = ("all", "both")


class PolicyConfig(Settings):
    """What a team's policies see and share, whatever their layers are."""

    inputs: str | tuple[str, ...] = "all"
    """The sensors that the policy sees: `all`, one name, or a list."""
    frames: int = Field(1, ge=1, le=8)
    """How many of each camera's latest frames the policy sees."""
    shared: bool = False
    """All UAVs share one set of weights, which can then fly a team of any size."""

    @property
    def stacked(self) -> int:
        """How many of each camera's latest frames are handed to the policy."""
        return self.frames

    def seen(self, sensors: list[str]) -> list[str]:
        """Those of a scenario's sensors that the policy sees."""
        if self.inputs in EVERY_INPUT:
            return sensors
        chosen = [self.inputs] if isinstance(self.inputs, str) else self.inputs
        if not chosen or not set(chosen) <= set(sensors):
            raise ValueError(f"network.inputs: use all, or choose from the scenario's sensors: {', '.join(sensors)}")
        return [name for name in sensors if name in chosen]


class NetworkConfig(PolicyConfig):
    hidden: tuple[int, ...] = Field((128, 128), min_length=1, max_length=8)
    """Widths of the dense layers."""
    convolutions: Literal["whole", "paper"] = "whole"
    """How large images are read. `paper` is the FF-PPO paper's three layers, which leave out the right and bottom 8
    pixels of its 84x84 frame."""
    channels: tuple[int, int, int] = (16, 32, 64)
    """Of an image's three layers."""
    parallax: int = Field(0, ge=0, le=7)
    """Each picture comes with the edges that have moved in this many steps. What is near moves, whatever its colour,
    and the sky does not. The paper's convolutions and your own trunk go without."""
    box_encoding: Literal["corners", "centre"] = "centre"
    """The paper's corners and area, or the same box as centre, size and seen."""
    memory: Literal["none", "gru"] = "none"
    """`gru` adds a recurrent layer, which is trained through time."""
    critic: Literal["own", "separate", "state", "team"] = "own"
    """`own` is a head on the actor's layers, and `separate` has layers of its own. `state` also gets its UAV's true
    state, and `team` the whole team's, as in MAPPO. A critic is used only in training."""
    custom: str | None = None
    """`module:name` of your own trunk. It is built from this section, and called with each sensor's array in turn."""

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if not all(1 <= width <= 4096 for width in self.channels + self.hidden):
            raise ValueError("channels and hidden take widths from 1 to 4096")
        return self

    @property
    def parallax_steps(self) -> int:
        return self.parallax if self.convolutions == "whole" and not self.custom else 0

    @property
    def stacked(self) -> int:
        return max(self.frames, self.parallax_steps + 1)

    def seen(self, sensors: list[str]) -> list[str]:
        return sensors if self.custom else super().seen(sensors)
