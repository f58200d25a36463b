import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from skysweep.agents.detector.choice import load_yolo, make_detector
from skysweep.agents.detector.config import DetectorConfig
from skysweep.agents.detector.manifest import DetectorManifest
from skysweep.agents.trial import Surroundings
from skysweep.core.errors import SkysweepError

TINY = DetectorConfig(px=64, data={"frames": 64, "validation_frames": 16, "test_frames": 32}, stop={"epochs": 3})


@pytest.mark.slow
def test_training_from_the_yaml_learns_to_find_the_target(tmp_path, frames):
    config = TINY.changed({"data.frames": 1500, "data.test_frames": 500, "optimiser.batch": 32, "stop.epochs": 4})
    trainer = config.trainer(Surroundings(tmp_path))
    steps = [trainer.step() for _ in range(4)]
    summary = trainer.finish(tmp_path)
    assert [step.done for step in steps] == [False, False, False, True] and config.progress_metric in steps[0].metrics
    assert summary.metrics[config.final_metric] > 0.15  # an untrained network scores 0.00
    assert (tmp_path / "predictions.png").is_file()
    assert {file.suffix for file in (tmp_path / "model").iterdir()} == {".json", ".onnx", ".safetensors"}
    assert make_detector("calibrated", tmp_path / "model").add_noise(
        frames.labels[:, 0], np.random.default_rng(0)
    ).shape == (len(frames), 4)
    again = config.evaluate_again(tmp_path / "model", Surroundings(tmp_path))
    assert again.metrics.keys() == summary.metrics.keys() and again.metrics != summary.metrics


@pytest.mark.parametrize(
    "changes", [{}, pytest.param({"network": "yolo26n", "data.frames": 16}, marks=pytest.mark.slow, id="two heads")]
)
def test_resumed_trial_matches_uninterrupted_trial(tmp_path, changes):
    uninterrupted, resumed = (TINY.changed(changes).trainer(Surroundings(tmp_path)) for _ in range(2))
    uninterrupted.step()
    uninterrupted.save(tmp_path)
    resumed.load(tmp_path)
    for _ in range(2):
        actual, expected = resumed.step(), uninterrupted.step()
    assert actual.done and actual.metrics["train/box_loss"] == expected.metrics["train/box_loss"]


def test_shipped_weights_fine_tune_on_user_dataset(tmp_path, dataset):
    changes = {"px": 128, "start_from": "shipped", "data.dataset": "set", "optimiser.lr": 1e-4}
    config, surroundings = TINY.changed(changes), Surroundings(tmp_path, inputs={"set": dataset})
    assert config.inputs() == ["set"]
    trainer = config.trainer(surroundings)
    trainer.step()
    report = trainer.finish(tmp_path).report["evaluation"]
    assert report["frames"] == 64 and report["map50"] > 0.7


def test_model_is_stored_before_evaluation_and_heartbeats_are_sent(tmp_path):
    events = []

    def keep_model():
        events.append(
            "kept" if DetectorManifest.read(tmp_path / "model").network and load_yolo(tmp_path / "model") else ""
        )

    trainer = TINY.trainer(Surroundings(tmp_path, alive=lambda: events.append("alive"), keep_model=keep_model))
    trainer.step()
    assert len(events) >= (64 + 16) / 16 + 2  # each scene, the gradient step and the validation
    events.clear()
    trainer.finish(tmp_path)
    assert [event for event, _ in itertools.groupby(events)] == ["kept", "alive", "kept", "alive"]


@pytest.mark.parametrize("network", ["yolov5n", "yolo26n"])
@pytest.mark.slow
def test_ultralytics_own_networks_train(network, tmp_path, frames):
    trainer = TINY.changed({"network": network, "data.frames": 16}).trainer(Surroundings(tmp_path))
    assert trainer.step().metrics["train/box_loss"] > 0
    trainer.finish(tmp_path)
    assert np.isfinite(load_yolo(tmp_path / "model").predict(frames.images[:2, ::2, ::2])).all()


def test_a_diverging_trial_stops_at_the_first_nan(tmp_path):
    trainer = TINY.changed({"optimiser.lr": 1e30, "optimiser.batch": 8}).trainer(Surroundings(tmp_path))
    with pytest.raises(FloatingPointError):
        trainer.step()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network": "yolov99x"}, "network: yolov99x is unknown"),
        ({"network": "yolov8n-pose"}, "expected a Detect head"),
        ({"data.frames": 10**7}, "exceed the limit"),
        ({"simulator": "gazebo"}, "simulator: 'gazebo' is unknown"),
    ],
)
def test_invalid_settings_are_rejected_before_training(changes, cause):
    with pytest.raises(SkysweepError, match=cause):
        TINY.changed(changes).check({})


@pytest.mark.slow
def test_ultralytics_stays_offline_and_preserves_user_settings(tmp_path, dataset):
    config = TINY.changed({"data.dataset": str(dataset / "data.yaml")})
    script = f"""
import os, pathlib, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "urllib.Request") or (
        event == "subprocess.Popen" and "install" in str(arguments[1])
    ):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(3)

sys.addaudithook(guard)
from PIL import Image
own_open = Image.open
from skysweep.agents.detector.config import DetectorConfig, Surroundings
from skysweep.agents.detector.network import as_ultralytics, load_model
import numpy

trainer = DetectorConfig(**{config.model_dump(mode="json")}).trainer(Surroundings(pathlib.Path()))
trainer.step()
trainer.finish(pathlib.Path("out"))
as_ultralytics(load_model(pathlib.Path("out/model"))[0]).predict(numpy.zeros((64, 64, 3), "uint8"), imgsz=64)
assert not {{"mlflow", "ray"}} & set(sys.modules) and os.environ["YOLO_CONFIG_DIR"].endswith("user")
assert Image.open is own_open and "YOLO_AUTOINSTALL" not in os.environ
"""
    user = tmp_path / "user"
    user.mkdir()
    own = {"HOME": user, "XDG_CONFIG_HOME": user, "YOLO_CONFIG_DIR": user, "YOLO_OFFLINE": "false"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | own, check=True)
    assert not list(user.rglob("*ltralytics*")) and {path.name for path in tmp_path.iterdir()} == {
        "user",
        "out",
        dataset.name,
    }
