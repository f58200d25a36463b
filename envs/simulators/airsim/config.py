"""The `airsim:` section of a config."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from ....core.settings import Settings, validate
from .protocol.settings_file import DEFAULT_PORT, SettingsFile, parse_json, read_settings_text

DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
COMMAND_VARIABLE = "SKYSWEEP_AIRSIM_COMMAND"
SERVE = "serve"
MAX_INSTANCES = 1024

DialectName = Literal["airsim", "colosseum", "cosys"]


def split_address(address: str) -> tuple[str, int]:
    """Parse `host:port`, or `host` with AirSim's default port. Raise `ValueError` for any other form."""
    host, colon, port = address.strip().rpartition(":")
    if not colon:
        host, port = port, str(DEFAULT_PORT)
    if not host or host.isdecimal() or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"expected an address as host:port, such as {DEFAULT_ADDRESS}, got {address!r}")
    return host.strip("[]"), int(port)


def is_serve(command: str | None) -> bool:
    """Return whether `command` starts `sim serve`, with or without options."""
    return (command or "").split()[:1] == [SERVE]


def _normalize_address(address: str) -> str:
    return "{}:{}".format(*split_address(address))


def _split_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _validate_command(command: str) -> str:
    if not shlex.split(command):
        raise ValueError(f"expected the program that starts AirSim, got {command!r}")
    return command


def _load_user_settings(value: Any) -> Any:
    """Replace a path with the file's content, so that the config can be sent to a cluster."""
    source = "airsim.settings"
    if isinstance(value, str | Path):
        source = str(path := Path(value).expanduser())
        value = parse_json(read_settings_text(path), source)
    validate(SettingsFile, value or {}, source).require_simple_flight(source)
    return value or {}


class Assets(Settings):
    """Static meshes of the build, of any size: each is measured before it is used."""

    box: str = "Cube"
    """The mesh that is spawned for a box."""
    sphere: str = "Sphere"
    """The mesh that is spawned for a sphere."""
    cylinder: str = "Cylinder"
    """The mesh that is spawned for a cylinder."""


class AirSimConfig(Settings):
    """With neither `command` nor `addresses`, an AirSim that runs on this machine's port 41451 is used."""

    display_name: ClassVar[str] = "AirSim"

    command: Annotated[str, AfterValidator(_validate_command)] | None = None
    """Starts one instance: the path of your build, or `serve` and any options of `sim serve`, which needs no Unreal."""
    addresses: Annotated[
        tuple[Annotated[str, AfterValidator(_normalize_address)], ...], BeforeValidator(_split_list)
    ] = ()
    """`host:port` of instances that already run."""
    instances: int | None = Field(None, ge=1, le=MAX_INSTANCES)
    """Instances per trial, which overrides `compute.worlds`. By default all of `addresses`, or one."""
    resources: dict[str, NonNegativeFloat] | None = None
    """The Ray resources of each instance, such as `{CPU: 2, GPU: 0.25}` or `{airsim: 1}`."""
    settings: Annotated[dict[str, Any], BeforeValidator(_load_user_settings)] = Field(default_factory=dict)
    """The path of your own settings.json, to which the scenario's vehicles and sensors are added at launch."""
    dialect: DialectName = "airsim"
    """The fork that settings.json is written for. The protocol's dialect is detected."""
    clock_speed: int | None = Field(None, ge=1, le=1000)
    """The `ClockSpeed` of launched instances. By default that of your settings.json, or else 5; 100 for `serve`."""
    origin: tuple[float, float, float] = (0, 0, 0)
    """The scenario's origin, on the ground, as X, Y and Z in the level: metres from the player start, Z down."""
    find_origin: bool = True
    """While `origin` is zero, probe the level for the nearest flat ground that is clear of its own geometry."""
    objects: Literal["spawn", "level"] = "spawn"
    """Spawn the scenario's obstacles, and its target if the level has none; or use only what the level holds."""
    target_object: str = Field("Target", min_length=1)
    """The name of the level's own target."""
    assets: Assets = Assets()
    """The build's static mesh for each shape that is spawned."""
    camera_ahead_m: float = Field(0.5, ge=0, le=1.5)
    """The camera's offset from the body's centre, which keeps the propellers out of the image."""
    timeout_s: PositiveFloat = 30
    """An instance has failed if it does not respond, or its clock does not advance, for this long."""
    start_timeout_s: PositiveFloat = 300
    """The timeout for a launched instance to accept a connection."""

    @model_validator(mode="after")
    def _validate_instance_source(self) -> Self:
        if self.command and self.addresses:
            raise ValueError(f"expected command or addresses, not both; got {self.command!r} and {self.addresses}")
        if len(set(self.addresses)) < len(self.addresses):
            raise ValueError(f"addresses: expected distinct addresses, got {list(self.addresses)}")
        if self.addresses and self.worlds > len(self.addresses):
            raise ValueError(
                f"instances: expected at most {len(self.addresses)}, one per address, got {self.instances}"
            )
        return self

    @property
    def worlds(self) -> int:
        """Return the number of parallel environments of a trial."""
        return self.instances or len(self.addresses) or 1

    def launch_command(self) -> str | None:
        """Return `command`, or its default from this machine's environment; None if `addresses` is set."""
        return None if self.addresses else self.command or os.environ.get(COMMAND_VARIABLE) or None
