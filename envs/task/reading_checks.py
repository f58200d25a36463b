"""Checks of what a simulator returns."""

import numpy as np

from ...core.arrays import BoolArray
from ...core.errors import SkysweepError
from ..readings import Reading, Sensors
from ..scene.task_config import check_reading

_MAX_BLANK_STARTS = 8  # this many episodes in a row that begin with a blank frame show that a camera is broken


class ReadingChecker:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        cameras = [name for name, camera in sensors.cameras.items() if camera.kind in ("grey", "colour")]
        self._blank_counts = dict.fromkeys(cameras, 0)  # for the cameras that have shown nothing yet

    def check(self, reading: Reading, updated: BoolArray, started: BoolArray) -> None:
        if not np.isfinite(positions := reading.position[updated]).all():
            raise FloatingPointError(f"the simulator gave a position that is not finite: {positions.tolist()}")
        if not started.any():
            return
        check_reading(reading, self._sensors)
        for name in list(self._blank_counts):
            frames = reading[name][started]
            self._blank_counts[name] += len(frames)
            if frames[0, 0].size < 16 or frames.min() < frames.max():
                del self._blank_counts[name]
            elif self._blank_counts[name] >= _MAX_BLANK_STARTS:
                raise SkysweepError(f"the simulator's `{name}` frames are all of one shade; check its camera")
