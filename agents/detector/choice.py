"""Builds a detector from its name and weights. Importing this module loads no heavy library."""

import filecmp
import hashlib
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ...core.arrays import BoolArray, FloatArray
from ...core.errors import SkysweepError
from ...core.paths import get_data_directory
from ...envs.config.scene_config import CameraMountConfig
from ...envs.detection import BatchedDetector, Detector
from ...envs.scene.scenario import Scenario, load_scenario
from ...envs.simulator import Reading
from .manifest import FORMAT, GRAPH, SHIPPED, DetectorManifest, find_detector_directory
from .runtime import OnnxYolo


class YoloDetector:
    """`detector: yolo`."""

    def __init__(self, yolo: OnnxYolo) -> None:
        self._yolo, self.colour_px = yolo, yolo.px

    def __call__(self, reading: Reading, mask: BoolArray) -> FloatArray:
        assert reading.colour is not None
        frames = reading.colour.reshape(-1, *reading.colour.shape[2:]) if mask.all() else reading.colour[mask]
        return self._yolo.boxes(frames).astype(float)


def make_detector(
    name: str, weights: Path | None, threads: int = 1, scenario: Scenario | None = None
) -> Detector | BatchedDetector:
    """Build the `yolo` or `calibrated` detector. A missing or unsuitable calibration is fitted in `scenario`."""
    if name == "yolo":
        return YoloDetector(load_yolo(weights, threads))
    if name != "calibrated":
        raise SkysweepError(f"detector: expected yolo or calibrated, got {name!r}")
    from .inference.noise_model import DetectorNoiseModel

    directory = resolve_detector_directory(weights)
    calibration = DetectorManifest.read(directory).calibration
    if calibration is None or (scenario is not None and _needs_recalibration(directory, scenario)):
        from .inference.scenario_validation import calibrate

        calibration = calibrate(load_yolo(weights, threads), scenario or load_scenario("three-gaps"))
    return DetectorNoiseModel(calibration)


def _needs_recalibration(directory: Path, scenario: Scenario) -> bool:
    """Return whether the shipped weights face another camera view. Other weights keep their own calibration."""
    from .data.scene_generator import is_seen_from_any_side

    shipped = filecmp.cmp(directory / GRAPH, SHIPPED / GRAPH, shallow=False)
    return shipped and (scenario.uavs.camera != CameraMountConfig() or is_seen_from_any_side(scenario))


def load_yolo(weights: Path | None, threads: int = 1) -> OnnxYolo:
    return OnnxYolo(resolve_detector_directory(weights), threads)


def check_target_visible(scenario: Scenario, weights: Path | None) -> None:
    """Raise if the detector's close-range recall in `scenario` is below `MIN_CLOSE_RECALL`."""
    from .inference.scenario_validation import MIN_CLOSE_RECALL, measure_close_recall

    if (recall := measure_close_recall(load_yolo(weights), scenario)) < MIN_CLOSE_RECALL:
        assert scenario.target
        target, origin = scenario.target, "given" if weights else "shipped"
        raise SkysweepError(
            f"{scenario.name}: the {origin} detector finds the target (a {target.colour} {target.shape}) in only "
            f"{recall:.0%} of close views; run `skysweep detector train detector-retarget scenario=YOUR_SCENARIO.yaml`,"
            " then add detector_weights=THAT_RUN"
        )


def write_detector(weights: Path | None, directory: Path) -> None:
    """Write the inference files to `directory`, in a format that needs neither torch nor Ultralytics."""
    source = resolve_detector_directory(weights)
    manifest = DetectorManifest.read(source)
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / GRAPH, directory / GRAPH)
    replace(manifest, network=None).write(directory)


def resolve_detector_directory(weights: Path | None) -> Path:
    """Return the directory with the ONNX form of `weights`. Ultralytics weights are converted once and cached."""
    if weights is None:
        return SHIPPED
    if weights.is_dir():
        return find_detector_directory(weights)
    if not weights.exists():
        raise SkysweepError(f"{weights}: no such file; give a `detector train` run or a .pt file")
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    directory = get_data_directory() / "detectors" / f"{digest}-{FORMAT.version}"
    if not directory.is_dir():
        _convert_weights(weights, directory)
    return directory


def _convert_weights(weights: Path, directory: Path) -> None:
    from .network import export_onnx, load_model

    model, manifest = load_model(weights)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        export_onnx(model, manifest.px, Path(temporary_directory))
        manifest.write(Path(temporary_directory))
        try:
            Path(temporary_directory).rename(directory)
        except OSError:
            if not directory.is_dir():  # otherwise a concurrent process created it first
                raise
