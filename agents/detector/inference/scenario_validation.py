"""Validates and calibrates a stored detector in a scenario, on the embedded simulator."""

from typing import Any

import numpy as np

from ....envs.scene.scenario import Scenario
from ..data.box_formats import area
from ..data.collection import FrameCollector, Split
from ..data.scene_generator import SceneDistribution
from ..runtime import OnnxYolo
from .detection_metrics import DetectionResults, compute_fraction
from .noise_model import fit_calibration

MIN_CLOSE_RECALL = 0.7
_CLOSE_SIZES = (0.5, 2.5)  # apparent size, in that at which a UAV declares arrival
_MIN_ARRIVAL_AREA = 0.006  # below this, a UAV that misses the target flies on until it sees it


def calibrate(yolo: OnnxYolo, scenario: Scenario) -> dict[str, Any]:
    return fit_calibration(_run_detector(yolo, scenario, SceneDistribution.ROUTE, 10_000))


def measure_close_recall(yolo: OnnxYolo, scenario: Scenario) -> float:
    """Return the recall at about the arrival range, or NaN if no view is at that range."""
    assert scenario.target
    results = _run_detector(yolo, scenario, SceneDistribution.MISSION, 640)
    size = np.sqrt(area(results.label) / max(scenario.target.arrival_area, _MIN_ARRIVAL_AREA))
    return compute_fraction(results.hit[(_CLOSE_SIZES[0] < size) & (size < _CLOSE_SIZES[1])])


def _run_detector(yolo: OnnxYolo, scenario: Scenario, distribution: SceneDistribution, frames: int) -> DetectionResults:
    """Run `yolo` on `frames` frames at 128 px, or on as few as a sixth of them at higher resolutions."""
    count = int(frames * np.clip((128 / yolo.px) ** 2, 1 / 6, 1))
    batches = FrameCollector(scenario, yolo.px).iter_batches([Split.CALIBRATION, 0], distribution)
    return DetectionResults.of(yolo.predict, yolo.confidence, batches, count)
