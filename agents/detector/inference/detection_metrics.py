"""Detection metrics on labelled frames. Only each frame's top box counts, since a policy receives no other."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ....core.arrays import BoolArray, ByteArray, FloatArray
from ....envs.geometry.bounding_boxes import compute_iou
from ..data.box_formats import area
from ..data.collection import LabelledImageBatch
from ..runtime import filter_by_confidence

NEAR_M = 30.0
Predictor = Callable[[ByteArray], FloatArray]  # as `OnnxYolo.predict`


@dataclass(frozen=True)
class DetectionResults:
    """A detector's predictions and their labels, one row per frame."""

    found: FloatArray  # (frames, 4), zeros where the best box is not confident
    score: FloatArray  # of the best box, confident or not
    label: FloatArray  # (frames, 4), the label that overlaps the best box most
    overlap: FloatArray  # IoU of the best box with `label`
    excused: BoolArray  # the best box lies on a target that has no label
    range_m: FloatArray
    decoy: BoolArray

    @classmethod
    def of(cls, predictor: Predictor, confidence: float, batches: Iterable[LabelledImageBatch], count: int) -> Self:
        """Run the detector on the first `count` frames, keeping no images."""
        parts = []
        for batch in batches:
            frames = batch[:count]
            predictions = predictor(frames.images)
            overlaps = compute_iou(predictions[:, None, :4], frames.labels)
            label = frames.labels[np.arange(len(frames)), overlaps.argmax(1)]
            excused = compute_iou(predictions[:, :4], frames.unlabelled) > 0
            found = filter_by_confidence(predictions, confidence)
            parts.append(cls(found, predictions[:, 4], label, overlaps.max(1), excused, frames.range_m, frames.decoy))
            if not (count := count - len(frames)):
                break
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def labelled(self) -> BoolArray:
        return area(self.label) > 0

    @property
    def near(self) -> BoolArray:
        return self.labelled & (self.range_m <= NEAR_M)

    @property
    def hit(self) -> BoolArray:
        """The mask of frames whose confident box overlaps the target."""
        return self.found.any(1) & (self.overlap > 0)

    @property
    def false(self) -> BoolArray:
        """The mask of frames whose confident box does not overlap the target."""
        return self.found.any(1) & (self.overlap == 0) & ~self.excused

    def compute_average_precision(self, min_iou: float, within_m: float = np.inf) -> float:
        """Return COCO's 101-point average precision. Boxes on targets beyond `within_m` are ignored."""
        in_scope = self.labelled & (self.range_m <= within_m)
        if not in_scope.any():
            return float("nan")
        counted = in_scope | ((self.overlap == 0) & ~self.excused)
        correct = (in_scope & (self.overlap >= min_iou))[counted][np.argsort(-self.score[counted], kind="stable")]
        hits = correct.cumsum()
        best_precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
        reached = np.searchsorted(hits * 100, np.arange(101) * in_scope.sum())
        return float(np.append(best_precision, 0)[reached].mean())

    def compute_rates(self) -> dict[str, float]:
        return {
            "map50": self.compute_average_precision(0.5, NEAR_M),
            "map50_95": float(
                np.mean([self.compute_average_precision(level, NEAR_M) for level in np.linspace(0.5, 0.95, 10)])
            ),
            "map50_any_range": self.compute_average_precision(0.5),
            "recall": compute_fraction((self.hit & (self.overlap >= 0.5))[self.near]),
            "false_box_rate": compute_fraction(self.false),
            "decoy_false_box_rate": compute_fraction(self.false[self.decoy]),
        }

    def report(self) -> dict[str, float]:
        near, decoy = int(self.near.sum()), int(self.decoy.sum())
        return self.compute_rates() | {"frames": self.score.size, "near_target_frames": near, "decoy_frames": decoy}


def compute_fraction(flags: BoolArray) -> float:
    return float(flags.mean()) if len(flags) else float("nan")
