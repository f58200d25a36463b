import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.detector.choice import load_yolo, make_detector
from skysweep.agents.detector.data.box_formats import area, build_boxes, get_sizes
from skysweep.agents.detector.data.collection import FrameCollector, LabelledImageBatch, Split
from skysweep.agents.detector.data.scene_generator import SceneDistribution
from skysweep.agents.detector.inference.detection_metrics import DetectionResults
from skysweep.agents.detector.inference.noise_model import DetectorNoiseModel, fit_calibration
from skysweep.envs.geometry.bounding_boxes import compute_iou
from skysweep.envs.simulator import Reading

DECOY = [0.0, 0.0, 0.05, 0.05]


def test_the_fit_recovers_misses_false_boxes_and_jitter_by_size():
    rng, each = np.random.default_rng(0), 5000
    size = np.repeat([0, 0.03, 0.1], each)[:, None] * [1, 1]
    frames = LabelledImageBatch.allocate(3 * each, 1)
    true = frames.labels[:, 0] = build_boxes(np.full(2, 0.5), size) * (size[:, :1] > 0)
    boxes = build_boxes(np.full(2, 0.5), size * np.exp(rng.normal(-0.1, np.repeat([0, 0.2, 0.05], each)))[:, None])
    boxes[:each] = DECOY
    predictions = np.column_stack([boxes, rng.random(3 * each) < np.repeat([0.1, 0.6, 1], each)])

    fitted = fit_calibration(DetectionResults.of(lambda images: predictions, 0.5, [frames], len(frames)))
    empty, small, large = np.split(DetectorNoiseModel(fitted).add_noise(true, np.random.default_rng(1)), 3)

    assert [part.any(1).mean() for part in (empty, small, large)] == pytest.approx([0.1, 0.6, 1], abs=0.03)
    assert np.allclose(empty[empty.any(1)], DECOY)
    for part, side, spread in ((small, 0.03, 0.2), (large, 0.1, 0.05)):
        error = np.log(get_sizes(part[part.any(1)]) / side)
        assert (error.mean(), error.std()) == pytest.approx((-0.1, spread), abs=0.015)
        assert np.corrcoef(error.T)[0, 1] > 0.99  # so the area varies as much as the real one


@pytest.mark.parametrize("pitch", [0, -90])
@pytest.mark.slow
def test_shipped_calibration_matches_shipped_yolo_on_new_scenes(three_gaps, pitch):
    changes = {"uavs.camera.pitch_deg": pitch, "randomise.textures": True, "randomise.light": 0.4}
    yolo, scenario = load_yolo(None), three_gaps.changed(changes)
    batches = FrameCollector(scenario, yolo.px).iter_batches([Split.TEST, 5], SceneDistribution.ROUTE)
    real = DetectionResults.of(yolo.predict, yolo.confidence, batches, 2500)
    labels = np.tile(real.label, (20, 1, 1))  # 20 draws for each frame, so that the model's own noise averages out
    modelled = make_detector("calibrated", None, scenario=scenario).add_noise(labels, np.random.default_rng(0))
    for measure in (lambda b: b.any(-1), lambda b: compute_iou(b, real.label), lambda b: area(b) > 0.01):
        assert measure(modelled).mean() == pytest.approx(measure(real.found).mean(), abs=0.02)


def test_misses_are_correlated_in_time_and_keep_their_rate():
    frames, half = LabelledImageBatch.allocate(100, 1), np.arange(100) % 2
    frames.labels[:] = DECOY
    predictions = np.column_stack([frames.labels[:, 0], half])
    detector = DetectorNoiseModel(fit_calibration(DetectionResults.of(lambda images: predictions, 0.5, [frames], 100)))
    mask = np.ones((40, 3), bool)
    reading = Reading(np.zeros(40), np.zeros((40, 3, 2, 3)), ~mask, true_boxes=np.tile(DECOY, (40, 3, 1)))
    rng = np.random.default_rng(0)
    missed = np.array([~detector.detect_all(reading, mask, rng)[mask].any(1) for _ in range(100)])
    assert missed.mean() == pytest.approx(0.5, abs=0.03) and 0.7 < missed[1:][missed[:-1]].mean() < 0.9


@given(st.lists(st.tuples(*[st.floats(0, 1)] * 4), max_size=20), st.integers(0, 99))
def test_calibrated_boxes_stay_in_the_frame_and_repeat_with_their_seed(rows, seed):
    centre, size = np.split(np.array(rows).reshape(-1, 4), 2, axis=1)
    first, second = (
        make_detector("calibrated", None).add_noise(build_boxes(centre, size), np.random.default_rng(seed))
        for _ in range(2)
    )
    assert first.shape == (len(rows), 4) and np.array_equal(first, second)
    assert ((first >= 0) & (first <= 1)).all() and np.array_equal(area(first) > 0, first.any(1))
