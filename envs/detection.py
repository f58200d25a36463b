"""Where a UAV's box comes from."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from ..core.arrays import Array, Backend, BoolArray, FloatArray, Generator, to_numpy
from ..core.errors import SkysweepError
from .simulator import Reading


class Detector(Protocol):
    colour_px: int
    """Side of the colour frames that it needs; 0 for none."""

    def __call__(self, reading: Reading, mask: BoolArray) -> FloatArray:
        """Boxes (mask.sum(), 4) for the UAVs in the (worlds, uavs) mask, in the form of `Reading.true_boxes`."""


class BatchedDetector(ABC):
    """A detector that gives a box for every UAV at once, on any array backend."""

    colour_px = 0
    runs_on_host = False

    @abstractmethod
    def detect_all(self, reading: Reading, mask: Array, rng: Generator) -> Array:
        """Return boxes (worlds, uavs, 4), which are meaningful where `mask` is set."""

    def reset_state(self) -> None:  # noqa: B027 (most have none)
        """Forget whatever depends on earlier random numbers."""


class GroundTruthDetector(BatchedDetector):
    """The simulator's own geometry: `detector: truth`."""

    def detect_all(self, reading: Reading, mask: Array, rng: Generator) -> Array:
        return reading.true_boxes


class UserDetector(BatchedDetector):
    """Runs a `Detector` on the host, for the UAVs in the mask."""

    runs_on_host = True

    def __init__(self, detector: Detector) -> None:
        self._detector, self.colour_px = detector, detector.colour_px

    def detect_all(self, reading: Reading, mask: Array, rng: Generator) -> Array:
        host_mask, boxes = to_numpy(mask), np.zeros((*mask.shape, 4))
        if host_mask.any():
            found = np.asarray(self._detector(reading.to_host(), host_mask))
            if found.shape != (expected := (int(host_mask.sum()), 4)) or not np.isfinite(found).all():
                raise SkysweepError(f"detector: expected finite boxes of the shape {expected}, got {found.shape}")
            boxes[host_mask] = found
        return Backend.from_array(mask).from_numpy(boxes)


def as_batched(detector: Detector | BatchedDetector) -> BatchedDetector:
    return detector if isinstance(detector, BatchedDetector) else UserDetector(detector)


class DetectionDropout(BatchedDetector):
    """Another detector, each of whose boxes is missed with some probability."""

    def __init__(self, detector: Detector | BatchedDetector, probability: float) -> None:
        self._detector, self._probability, self.colour_px = as_batched(detector), probability, detector.colour_px
        self.runs_on_host = self._detector.runs_on_host

    def detect_all(self, reading: Reading, mask: Array, rng: Generator) -> Array:
        return self._detector.detect_all(reading, mask, rng) * (rng.random((*mask.shape, 1)) >= self._probability)

    def reset_state(self) -> None:
        self._detector.reset_state()
