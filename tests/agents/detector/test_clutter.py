import numpy as np
import pytest

from skysweep.agents.detector.choice import load_yolo
from skysweep.agents.detector.config import DetectorConfig
from skysweep.agents.detector.data.augmentation import BackgroundAugmenter
from skysweep.agents.detector.data.collection import FrameCollector, LabelledImageBatch, Split
from skysweep.agents.detector.data.scene_generator import SceneDistribution
from skysweep.agents.detector.data.sources import open_source
from skysweep.agents.detector.inference.detection_metrics import DetectionResults
from skysweep.agents.trial import Surroundings

YELLOW = np.array([255, 210, 31])


def collect_frames(scenario, count, clutter=None):
    return LabelledImageBatch.take(
        FrameCollector(scenario, 128, augmenter=clutter).iter_batches([Split.TEST, 3], SceneDistribution.MISSION), count
    )


def test_clutter_covers_most_of_a_frame_but_never_the_target(three_gaps):
    plain, cluttered = (
        collect_frames(three_gaps, 64),
        collect_frames(three_gaps, 64, BackgroundAugmenter(YELLOW, np.random.default_rng(0), 4)),
    )
    changed = (plain.images != cluttered.images).any(axis=3)
    assert changed.mean() > 0.6 and np.array_equal(plain.labels, cluttered.labels)
    large = np.flatnonzero((plain.labels[:, 0, 2:] - plain.labels[:, 0, :2] > 0.06).all(axis=1))
    columns, rows = (plain.labels[large, 0].reshape(-1, 2, 2).mean(axis=1) * 128).astype(int).T
    assert len(large) > 5 and not changed[large, rows, columns].any()


def test_shipped_weights_reject_yellow_backgrounds(three_gaps):
    frames, yolo = (
        collect_frames(three_gaps, 1000, BackgroundAugmenter(YELLOW, np.random.default_rng(1), 30)),
        load_yolo(None),
    )
    rates = DetectionResults.of(yolo.predict, yolo.confidence, [frames], len(frames)).compute_rates()
    assert rates["false_box_rate"] < 0.02 and rates["recall"] > 0.85


@pytest.mark.slow
def test_frames_are_independent_of_process_count(tmp_path):
    config = DetectorConfig(px=64, data={"frames": 1016})
    one, two = (open_source(config.changed({"compute.threads": n}), Surroundings(tmp_path)) for n in (1, 2))
    assert np.array_equal(one.training(0).images, two.training(0).images)


def test_a_run_from_before_clutter_resumes_without_it():
    data = DetectorConfig.from_stored({"data": {"frames": 64}}, "stored").data
    assert (data.frames, data.clutter, data.other_cameras) == (64, 0, 0)
