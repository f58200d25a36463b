"""`detector: calibrated`: true boxes with the errors of a given YOLO, at almost no cost."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....core.arrays import NUMPY, Array, Backend, FloatArray, Generator, IntArray, clip, copy_where, get_namespace
from ....envs.detection import BatchedDetector
from ....envs.simulator import Reading
from ..data.box_formats import area, get_centres, get_sizes
from .detection_metrics import DetectionResults

# Bins of apparent size, the root of a true box's area. The first holds the frames with no true box.
SIZE_EDGES = (1e-9, 0.02, 0.023, 0.027, 0.033, 0.045, 0.065, 0.09, 0.13, 0.2, 0.35)
_MIN_BIN_FRAMES = 20  # a bin with fewer uses the frames nearest in size
_KEPT_FALSE_BOXES = 64
# A network repeats its mistakes on similar frames, so a UAV keeps its error quantile with this probability.
_PERSISTENCE = 0.6


def fit_calibration(results: DetectionResults) -> dict[str, Any]:
    """Per bin: how often the box is on the target, how often elsewhere, and the mean and spread of its errors."""
    size, hit, false = np.sqrt(area(results.label)), results.hit, results.false
    errors = np.zeros((len(size), 4))
    errors[hit] = _compute_errors(results.label[hit], results.found[hit])
    bins = []
    for index in range(len(SIZE_EDGES) + 1):
        rows = _select_bin_rows(size, index)
        samples = errors[rows[hit[rows]]]
        samples = samples if len(samples) else np.zeros((1, 4))
        hits, falses = (flags[rows].sum() / max(len(rows), 1) for flags in (hit, false))
        bins.append((hits, falses, samples.mean(0), np.cov(samples.T, bias=True)))
    table: dict[str, ArrayLike] = dict(
        zip(["hit_rate", "false_rate", "error_mean", "error_covariance"], zip(*bins, strict=True), strict=True)
    )
    table |= {"size_edges": SIZE_EDGES, "false_boxes": results.found[false][:_KEPT_FALSE_BOXES]}
    return {name: np.array(values, float).round(9).tolist() for name, values in table.items()}


def _select_bin_rows(size: FloatArray, index: int) -> IntArray:
    rows = np.flatnonzero(np.digitize(size, SIZE_EDGES) == index)
    if index == 0 or len(rows) >= _MIN_BIN_FRAMES:
        return rows
    labelled = np.flatnonzero(size)
    return labelled[np.argsort(np.abs(size[labelled] - SIZE_EDGES[index - 1]))[:_MIN_BIN_FRAMES]]


def _compute_errors(true: FloatArray, found: FloatArray) -> FloatArray:
    """The shift of the centre in true sides, then the log of the ratio of the sides."""
    return np.hstack(
        [(get_centres(found) - get_centres(true)) / get_sizes(true), np.log(get_sizes(found) / get_sizes(true))]
    )


class DetectorNoiseModel(BatchedDetector):
    """Errors depend on apparent size alone. Misses and false boxes come in runs, and the jitter is new each step."""

    def __init__(self, calibration: dict[str, Any]) -> None:
        table = {name: np.array(values, float) for name, values in calibration.items()}
        variances, axes = np.linalg.eigh(table.pop("error_covariance"))
        table["error_spread"] = axes * np.sqrt(variances.clip(0))[:, None]
        table["false_boxes"] = table["false_boxes"].reshape(-1, 4) if table["false_boxes"].size else np.zeros((1, 4))
        self._tables = {NUMPY: table}
        self._quantiles: Array = None  # (worlds, uavs), uniform in 0..1; the box is missed where it is high

    def reset_state(self) -> None:
        self._quantiles = None

    def detect_all(self, reading: Reading, mask: Array, rng: Generator) -> Array:
        if self._quantiles is None or self._quantiles.shape != mask.shape:
            self._quantiles = rng.random(mask.shape)
        copy_where(self._quantiles, rng.random(mask.shape), mask & (rng.random(mask.shape) >= _PERSISTENCE))
        return self.add_noise(reading.true_boxes, rng, self._quantiles)

    def add_noise(self, true_boxes: Array, rng: Generator, quantiles: Array = None) -> Array:
        """Return what the detector would give for `true_boxes` (..., 4)."""
        backend, xp = Backend.from_array(true_boxes), get_namespace(true_boxes)
        if backend not in self._tables:
            self._tables[backend] = {name: backend.from_numpy(values) for name, values in self._tables[NUMPY].items()}
        table, low, high = self._tables[backend], true_boxes[..., :2], true_boxes[..., 2:]
        size, quantiles = high - low, rng.random(low.shape[:-1]) if quantiles is None else quantiles
        bins = (xp.sqrt(size[..., :1] * size[..., 1:]) >= table["size_edges"]).sum(axis=-1)
        normal = rng.standard_normal((*quantiles.shape, 1, 4))
        error = table["error_mean"][bins] + (table["error_spread"][bins] * normal).sum(axis=-1)
        centre, half = (low + high) / 2 + error[..., :2] * size, size * xp.exp(error[..., 2:]) / 2
        boxes = clip(xp.concat([centre - half, centre + half], axis=-1), 0, 1)
        is_hit = (quantiles < table["hit_rate"][bins]) & (boxes[..., 2:] > boxes[..., :2]).all(axis=-1)
        false_boxes = table["false_boxes"][rng.integers(len(table["false_boxes"]), size=quantiles.shape)]
        return xp.where((1 - quantiles <= table["false_rate"][bins])[..., None], false_boxes, boxes * is_hit[..., None])
