"""Detection of steps in which a UAV dropped its command. Imports Numba.

AirSim's firmware holds its position whenever a move's thread gets no CPU for 60 ms of simulated time, and no call
reports that. Each step is therefore replayed on the flight model, from the state in which it began.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from ....dynamics.fleet import Fleet
from ....layouts.layout import Layout
from ....scene.scenario import Scenario
from ...pooled.step_snapshot import Snapshot, StepCommand

# On AirSim's recorded flights, the model's velocity error exceeds these only under the most aggressive commands.
_MAX_HORIZONTAL_ERROR_MPS, _MAX_VERTICAL_ERROR_MPS = 0.2, 0.6
# In an unmodelled wind the error is always larger, so only outliers from its lower quartile count.
_OUTLIER_FACTOR, _MIN_HISTORY = 6, 8


class CommandDropoutDetector:
    """Tracks one environment."""

    def __init__(self, scenario: Scenario) -> None:
        self._model = Fleet(1, len(scenario.uav_names), scenario.step_s)
        self._command: StepCommand | None = None
        self._errors: deque[float] = deque(maxlen=128)  # as fractions of the limits

    def reset(self, layout: Layout) -> None:
        self._model.reset(0, replace(layout, vehicle_variation=None, flight_scale=(1, 1, 1)))
        self._command = None

    def set_command(self, command: StepCommand) -> None:
        self._command = command

    def mark_dropouts(self, snapshot: Snapshot) -> int:
        """Set `snapshot.lapsed` for the last command, and return the count. A UAV in contact is never flagged."""
        (command, self._command), motion = (self._command, None), self._model.motion[0]
        if command:
            self._model.control(command.modes, command.setpoints[None], command.active[None])
        north, east, up = (motion[:, :3] - snapshot.motion[:, :3]).T
        motion[:] = snapshot.motion
        if not command:
            return 0
        errors = np.maximum(np.hypot(north, east) / _MAX_HORIZONTAL_ERROR_MPS, np.abs(up) / _MAX_VERTICAL_ERROR_MPS)
        baseline = sorted(self._errors)[len(self._errors) // 4] if len(self._errors) >= _MIN_HISTORY else 0
        is_free = command.active & ~snapshot.contact
        snapshot.lapsed = is_free & (snapshot.lapsed | (errors > max(1, _OUTLIER_FACTOR * baseline)))
        self._errors.extend(errors[is_free].tolist())
        return int(snapshot.lapsed.sum())
