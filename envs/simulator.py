"""The one interface behind which every simulator stands. Arrays are batched as (worlds, uavs, ...)."""

from collections.abc import Callable
from typing import Protocol

from ..core.arrays import BoolArray, FloatArray, IntArray
from .config.control_mode import ControlMode
from .layouts.layout import Layout
from .readings import (
    ATTITUDE,
    BODY_RATES,
    MIN_BOX_WIDTH,
    MOTION_COLUMNS,
    POLICY_PX,
    SPECIFIC_FORCE,
    VELOCITY,
    Imager,
    Rays,
    Reading,
    Sensors,
    Status,
    count_path_points,
    count_points_in_step,
)
from .scene.scenario import Scenario

__all__ = [
    "ATTITUDE",
    "BODY_RATES",
    "MIN_BOX_WIDTH",
    "MOTION_COLUMNS",
    "POLICY_PX",
    "SPECIFIC_FORCE",
    "VELOCITY",
    "Imager",
    "LowLevelSimulator",
    "Rays",
    "Reading",
    "Sensors",
    "Simulator",
    "SimulatorFactory",
    "Status",
    "count_path_points",
    "count_points_in_step",
]


class Simulator(Protocol):
    """Commands return at once; `read` collects their results. A simulator that cannot give what `Sensors` asks for
    raises `SkysweepError` when it is made."""

    def reset(self, world: int, layout: Layout) -> None:
        """Start an episode, with every UAV hovering at its start."""

    def command(self, velocity: FloatArray, flying: BoolArray) -> None:
        """Fly `velocity` (worlds, uavs, 3), in the world's axes, for `step_s` in each world with a UAV in `flying`.

        The other UAVs of such a world have left it: they are not seen and touch nothing. Other worlds stand still.
        A UAV holds its first heading unless `turn` is called.
        """

    def turn(self, yaw_rate_dps: FloatArray) -> None:
        """Clockwise yaw rates (worlds, uavs) for the `command` that follows. Needed only where `Sensors.turns`."""

    def move(self, poses: FloatArray) -> None:
        """Where the layouts' moving solids stand during the `command` that follows, in the worlds that it steps.

        `poses` is (worlds, moving, 4): the centre, then the yaw in radians. Needed only where `Sensors.moves`.
        """

    def place(self, world: int, solids: FloatArray) -> None:
        """Add solids to a running episode."""

    def read(self) -> Reading:
        """Wait for the pending commands, except those of a world that lags far behind the others."""

    def close(self) -> None: ...


class LowLevelSimulator(Simulator, Protocol):
    """What a simulator adds to take attitude, body rate or motor commands."""

    control_modes: frozenset[ControlMode]

    def control(self, modes: IntArray, setpoints: FloatArray, flying: BoolArray) -> None:
        """As `command`, with a `ControlMode` for each UAV and its setpoint (worlds, uavs, k)."""


SimulatorFactory = Callable[[Scenario, int, Sensors], Simulator]
"""Takes the scenario, the number of worlds and the sensors. It is sent to Ray actors, so it must pickle."""
