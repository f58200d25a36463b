import numpy as np
import pytest

from skysweep.agents.detector.data.collection import LabelledImageBatch
from skysweep.agents.detector.inference.detection_metrics import DetectionResults

TARGET, SHIFTED, DISJOINT, NONE = [0.4, 0.4, 0.6, 0.6], [0.55, 0.4, 0.75, 0.6], [0, 0, 0.1, 0.1], [0, 0, 0, 0]


def make_results(*rows):
    """Each row is the label, the best box, its score, the range, and where an unlabelled target shows."""
    frames = LabelledImageBatch.allocate(len(rows), 1)
    frames.labels[:, 0], boxes, scores, frames.range_m[:], frames.unlabelled[:] = zip(*rows, strict=True)
    frames.decoy[::2] = True
    return DetectionResults.of(lambda images: np.column_stack([boxes, scores]), 0.5, [frames], len(frames))


def test_average_precision_equals_the_hand_worked_value():
    found = make_results(
        (TARGET, TARGET, 0.9, 10, NONE),  # precision 1 up to a recall of 1/3
        (NONE, DISJOINT, 0.8, 10, NONE),
        (TARGET, TARGET, 0.3, 10, NONE),  # precision 2/3 up to a recall of 2/3
        (TARGET, SHIFTED, 0.2, 10, NONE),
    )
    assert found.compute_average_precision(0.5) == pytest.approx((34 * 1 + 33 * 2 / 3) / 101)
    assert found.compute_rates()["recall"] == pytest.approx(1 / 3)


def test_distant_targets_are_ignored_but_their_false_boxes_count():
    near = (TARGET, TARGET, 0.6, 10, NONE)
    assert make_results(near, (TARGET, SHIFTED, 0.9, 45, NONE)).compute_rates()["map50"] == 1
    assert make_results(near, (TARGET, DISJOINT, 0.9, 45, NONE)).compute_rates()["map50"] == pytest.approx(0.5)


def test_a_box_is_false_only_if_confident_and_off_the_target():
    found = make_results(
        (NONE, DISJOINT, 0.9, 10, TARGET),
        (TARGET, DISJOINT, 0.9, 10, NONE),
        (NONE, DISJOINT, 0.4, 10, NONE),
        (NONE, TARGET, 0.9, 60, TARGET),
        (TARGET, SHIFTED, 0.9, 10, NONE),
    )
    assert found.false.tolist() == [True, True, False, False, False]
    assert found.compute_rates()["decoy_false_box_rate"] == pytest.approx(1 / 3)
