"""The `ardupilot` section of a config."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, FiniteFloat, NonNegativeFloat, StringConstraints

from ....core.settings import Settings

ParameterName = Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Z0-9_]{0,15}$")]


def _split_command(value: Any) -> Any:
    """A string is one path if that file exists, and otherwise a command line."""
    if not isinstance(value, str | Path):
        return value
    arguments = [str(value)] if os.path.isfile(os.path.expanduser(value)) else shlex.split(str(value))
    if arguments and os.path.isfile(path := os.path.expanduser(arguments[0])):
        arguments[0] = os.path.abspath(path)  # a trial runs in another directory
    return arguments


class ArduPilotConfig(Settings):
    display_name: ClassVar[str] = "ArduCopter"

    command: Annotated[tuple[str, ...], BeforeValidator(_split_command)] = ()
    """Your ArduCopter SITL binary, with any further arguments. One process is started for each UAV."""
    worlds: int = Field(1, ge=1, le=64)
    """How many episodes a trial flies at a time."""
    resources: dict[str, NonNegativeFloat] | None = None
    """The Ray resources of each world, such as `{CPU: 1}`. Without any, the worlds run on the driver's node."""
    parameters: dict[ParameterName, FiniteFloat] = Field(default_factory=dict)
    """ArduPilot parameters that replace the firmware's defaults, such as `{WP_ACC: 4}`."""
    isolate: bool = True
    """Run each SITL in a network namespace of its own. Otherwise its UDP ports are open on every address."""
    physics_hz: int = Field(800, ge=800, le=2400)
    """The rate of the physics and the IMU. ArduCopter does not arm below twice its loop rate of 400 Hz."""
    timeout_s: float = Field(60, gt=0, le=3600)
    """A SITL that sends no motor commands for this long is restarted."""
    start_timeout_s: float = Field(300, gt=0, le=3600)
    """The timeout for a world's UAVs to start and take off, and for a world that has failed to work again."""
    log_directory: str | None = None
    """Keep each SITL's flight logs in a subdirectory of this one. By default none are written."""
