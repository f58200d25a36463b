import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from skysweep.agents.detector.choice import check_target_visible, load_yolo, make_detector, write_detector
from skysweep.agents.detector.config import DetectorConfig
from skysweep.agents.detector.data.scene_generator import SceneDistribution
from skysweep.agents.detector.manifest import GRAPH, MANIFEST, SHIPPED
from skysweep.agents.detector.network import as_ultralytics, build_model, load_model
from skysweep.agents.detector.runtime import OnnxYolo, open_session
from skysweep.agents.detector.training.final_evaluation import evaluate_detector
from skysweep.agents.detector.ultralytics_import import YOLO, yaml_model_load
from skysweep.agents.trial import Surroundings
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.bounding_boxes import compute_iou
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.simulator import Imager, Sensors
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator


def predict_with_ultralytics(yolo, images, **options):
    """The best box of each frame and its score, by Ultralytics' own `predict`, which takes BGR."""
    results = yolo.predict(list(images[..., ::-1]), imgsz=images.shape[1], device="cpu", verbose=False, **options)
    return np.array([[*r.boxes.xyxyn[0], r.boxes.conf[0]] if len(r) else [0] * 5 for r in results])


def save_weights(model, path, px):
    torch.save({"model": model, "train_args": {"imgsz": px, "task": getattr(model, "task", None)}}, path)
    return path


def test_shipped_boxes_equal_those_of_ultralytics_predict(frames):
    actual = load_yolo(None)
    expected = predict_with_ultralytics(as_ultralytics(load_model(SHIPPED)[0]), frames.images, conf=actual.confidence)
    assert 20 < expected.any(1).sum() < len(frames)
    assert np.allclose(actual.boxes(frames.images), expected[:, :4], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "names", "fused"),
    [("yolov5n", "abc", False), ("yolov8n-seg", "a", False), *[("yolo26n", ["a", "Target"], f) for f in (False, True)]],
)
@pytest.mark.slow
def test_any_ultralytics_weights_give_the_boxes_of_predict(name, names, fused, frames, tmp_path):
    torch.manual_seed(0)
    stock = YOLO(f"{name}.yaml").model
    model = type(stock)(stock.yaml | {"nc": len(names)}, verbose=False)
    model.task = stock.task
    model.names, images = dict(enumerate(names)), frames.images[:6, ::2, ::2].copy()
    for layer in model.modules():
        layer.momentum = 1.0  # fresh weights ignore their input until the norms have seen some
    model(torch.from_numpy(frames.images[:, ::2, ::2]).permute(0, 3, 1, 2) / 255)
    if fused:  # which leaves only the head that needs no NMS
        model.end2end = True
        model.eval().fuse(verbose=False)
    weights = save_weights(model, tmp_path / "own.pt", 64)
    expected = predict_with_ultralytics(YOLO(weights), images, conf=1e-9, classes=[1] if "Target" in names else None)
    assert len(np.unique(expected[:, 4])) == len(images)
    assert np.allclose(load_yolo(weights).predict(images), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_weights_without_a_calibration_get_one_fitted(tmp_path, three_gaps):
    weights = save_weights(load_model(SHIPPED)[0], tmp_path / "own.pt", 128)
    true = np.tile([0.45, 0.45, 0.55, 0.55], (200, 1))
    noisy = make_detector("calibrated", weights, scenario=three_gaps).add_noise(true, np.random.default_rng(0))
    assert 0.8 < compute_iou(noisy, true).mean() < 0.99


def test_weights_cannot_run_code_and_other_files_are_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save_weights(Payload(), tmp_path / "payload.pt", 64)
    (tmp_path / "text.pt").write_text("no weights")
    for name, cause in [("payload.pt", "load safely"), ("text.pt", "load safely"), ("yolov5nu.pt", "no such file")]:
        with pytest.raises(SkysweepError, match=cause):
            load_yolo(tmp_path / name)
    with pytest.raises(SkysweepError, match="cannot build"):
        build_model(yaml_model_load("yolov5n.yaml") | {"activation": f"open('{tmp_path}/ran', 'w')"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_shipped_weights_meet_size_and_accuracy_targets(tmp_path):
    config = DetectorConfig(seed=123, data={"test_frames": 3000})
    rates = evaluate_detector(load_yolo(None), config, Surroundings(tmp_path)).compute_rates()
    assert rates["map50"] >= 0.95 and rates["decoy_false_box_rate"] < 0.03
    on_the_ground = {"scenario.target.centre": [100, 0, 1], "scenario.target.spread": [6, 25, 0]}
    for changes in ({}, on_the_ground | {"scenario.uavs.camera.pitch_deg": -90}):
        own = config.changed(changes | {"data.test_frames": 1000})
        rates = evaluate_detector(
            load_yolo(None), own, Surroundings(tmp_path), SceneDistribution.MISSION
        ).compute_rates()
        assert rates["recall"] >= 0.93
        assert changes or rates["false_box_rate"] < 0.01  # from above, it can take a yellow decoy for the target
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 3e6


def test_each_masked_uav_gets_box_of_its_frame(three_gaps):
    scenario = three_gaps.changed({"uavs.starts": [[78, -8, 6], [80, 0, 6], [82, 8, 6]], "uavs.spread": [0, 0, 0]})
    detector = make_detector("yolo", None)
    cameras = {
        "colour": Imager("colour", detector.colour_px, detector.colour_px),
        "true_boxes": Imager("boxes", 84, 84),
    }
    simulator = EmbeddedSimulator(scenario, 4, Sensors(cameras))
    for world in range(4):
        simulator.reset(world, draw_layout(scenario, world))
    reading = simulator.read()
    all_boxes = detector(reading, np.ones((4, 3), bool)).reshape(4, 3, 4)
    assert np.median(compute_iou(all_boxes, reading.true_boxes)) > 0.7
    for mask in (np.eye(4, 3, dtype=bool), np.zeros((4, 3), bool)):
        assert np.allclose(detector(reading, mask), all_boxes[mask], atol=1e-5)


def test_undetectable_target_raises_error_with_hint(three_gaps):
    check_target_visible(three_gaps.changed({"uavs.camera.stabilised": False, "ground.texture_seed": 9}), None)
    for change in ({"target.colour": "#d02020"}, {"target.shape": "sphere"}):
        with pytest.raises(SkysweepError, match="skysweep detector train detector-retarget"):
            check_target_visible(three_gaps.changed(change), None)


def test_a_written_detector_runs_without_the_heavy_libraries(tmp_path, frames):
    write_detector(None, tmp_path / "detector")
    np.save(tmp_path / "frames.npy", frames.images)
    script = """
import json, os, pathlib, sys, numpy
from skysweep.agents.detector.runtime import OnnxYolo
print(json.dumps(OnnxYolo(pathlib.Path("detector")).boxes(numpy.load("frames.npy")).tolist()))
assert not {"torch", "ray", "numba", "ultralytics"} & set(sys.modules) and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert np.allclose(json.loads(printed), load_yolo(tmp_path).boxes(frames.images), atol=1e-5)


def test_invalid_frames_and_newer_or_corrupt_directories_are_rejected(tmp_path):
    with pytest.raises(SkysweepError, match="128, 128, 3"):
        load_yolo(None).boxes(np.zeros((1, 84, 84), np.uint8))
    with pytest.raises(SkysweepError, match="contains no detector"):
        OnnxYolo(tmp_path)
    for text, cause in [('{"format": 2, "new": 1}', "upgrade skysweep"), ("{", "damaged")]:
        (tmp_path / MANIFEST).write_text(text)
        with pytest.raises(SkysweepError, match=cause):
            OnnxYolo(tmp_path)


@pytest.mark.parametrize(("provider", "expected"), [("CUDA", ["preload", "session"]), ("CPU", ["session"])])
def test_cuda_libraries_are_preloaded_only_for_a_gpu_session(monkeypatch, provider, expected):
    open_session(SHIPPED / GRAPH)  # imports ONNX Runtime with telemetry disabled
    calls = []
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [f"{provider}ExecutionProvider"])
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda *arguments: calls.append("session"))
    open_session(SHIPPED / GRAPH)
    assert calls == expected
