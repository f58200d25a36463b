"""The `mujoco` section of a config. It needs no MuJoCo."""

from pathlib import Path

from ....core.settings import Settings


class MujocoConfig(Settings):
    textures: Path | None = None
    """A directory of photographs for the ground, the walls and the sky. Each episode picks its own from them."""
    shadows: bool = True
    """The sun casts shadows."""
