"""A detector trial. One step is one epoch."""

import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from ...trial import Progress, Summary, Surroundings
from ..data.collection import LabelledImageBatch, Split
from ..data.scene_generator import SceneDistribution
from ..data.sources import open_source
from ..inference.detection_metrics import DetectionResults
from ..inference.noise_model import fit_calibration
from ..manifest import FORMAT, TENSORS, DetectorManifest
from ..network import build_initial_model, export_onnx
from ..runtime import OnnxYolo
from ..settings import DetectorSettings
from .final_evaluation import add_metric_prefix, summarise_results
from .learner import Learner
from .prediction_plots import draw_predictions

_MOMENTS, _STATE = "optimiser.safetensors", "state.json"


class DetectorTrainer:
    def __init__(self, config: DetectorSettings, surroundings: Surroundings) -> None:
        torch.set_num_threads(config.compute.threads)
        torch.manual_seed(config.seed)
        device = torch.device("cuda" if config.compute.gpus else "cpu")
        self._config, self._epoch, self._keep_model = config, 0, surroundings.keep_model
        self._learner = Learner(
            build_initial_model(config, surroundings.inputs), config.optimiser, device, surroundings.alive
        )
        self._source = open_source(config, surroundings)

    @cached_property
    def _validation(self) -> LabelledImageBatch:
        return LabelledImageBatch.take(*self._source.get_evaluation_batches(Split.VALIDATION))

    def step(self) -> Progress:
        config, started = self._config, time.perf_counter()
        frames, collected = self._source.training(self._epoch), time.perf_counter()
        span = (self._epoch / config.stop.epochs, (self._epoch + 1) / config.stop.epochs)
        losses = self._learner.epoch(frames, span, np.random.default_rng([config.seed, self._epoch]))
        speed = {"collect_s": collected - started, "frames_per_s": len(frames) / (time.perf_counter() - collected)}
        self._epoch += 1
        scores = DetectionResults.of(
            self._learner.make_predictor(), config.confidence, [self._validation], len(self._validation)
        )
        metrics = (
            add_metric_prefix("train", losses)
            | add_metric_prefix("val", scores.compute_rates())
            | add_metric_prefix("perf", speed)
        )
        return Progress(1, metrics, self._epoch >= config.stop.epochs)

    def save(self, directory: Path) -> None:
        save_file(self._learner.weights(), directory / TENSORS)
        save_file(self._learner.get_moments(), directory / _MOMENTS)
        FORMAT.write(directory / _STATE, {"epoch": self._epoch})

    def load(self, directory: Path) -> None:
        self._epoch = FORMAT.read(directory / _STATE)["epoch"]
        self._learner.restore(load_file(directory / TENSORS), load_file(directory / _MOMENTS), self._epoch)

    def finish(self, directory: Path) -> Summary:
        """Export the model and evaluate the ONNX graph, which is the deployed form."""
        config, stored = self._config, directory / "model"
        manifest = self._export_model(stored)
        self._keep_model()
        yolo = OnnxYolo(stored, config.compute.threads)

        def run_detector(split: Split, distribution: SceneDistribution) -> DetectionResults:
            return DetectionResults.of(
                yolo.predict, config.confidence, *self._source.get_evaluation_batches(split, distribution)
            )

        calibration = fit_calibration(run_detector(Split.CALIBRATION, SceneDistribution.ROUTE))
        replace(manifest, calibration=calibration).write(stored)
        self._keep_model()
        draw_predictions(yolo, self._validation, directory / "predictions.png")
        return summarise_results(run_detector(Split.TEST, SceneDistribution.VARIED))

    def _export_model(self, directory: Path) -> DetectorManifest:
        config, model = self._config, self._learner.model
        directory.mkdir(parents=True, exist_ok=True)
        save_file(self._learner.weights(), directory / TENSORS)
        export_onnx(model, config.px, directory)
        scenario = None if config.data.dataset else config.scenario.model_dump(mode="json")
        manifest = DetectorManifest(config.px, config.confidence, model.yaml, scenario=scenario)
        manifest.write(directory)
        return manifest

    def close(self) -> None:
        self._source.close()
