"""Gradient steps on an Ultralytics model, with Ultralytics' loss."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ....core.arrays import ByteArray, FloatArray
from ...optimizer_state import get_named_moments, load_moments
from ..data.box_formats import area, get_centres, get_sizes
from ..data.collection import LabelledImageBatch
from ..inference.detection_metrics import Predictor
from ..network import TopDetectionHead
from ..settings import DetectorOptimiserConfig
from .muon import compute_muon_update

_WARM_UP = 0.02  # fraction of the run
_ADAM_LR_FRACTION = 0.25  # of the learning rate
_GRAD_CLIP = 10.0


class Learner:
    def __init__(
        self, model: Any, settings: DetectorOptimiserConfig, device: torch.device, send_heartbeat: Callable[[], None]
    ) -> None:
        self.model = model.to(device, memory_format=torch.channels_last)
        self._settings, self._device, self._send_heartbeat = settings, device, send_heartbeat
        self._criterion = model.init_criterion()
        if len(model.stride) == 1:
            # A small box is matched to the cells within one stride of the second scale. With no second scale it
            # would get one cell, and a target on a cell's corner would score a quarter in each of four.
            self._criterion.assigner.stride_val = 2 * float(model.stride[0])
        trainable = [tensor for tensor in model.parameters() if tensor.requires_grad]
        # Muon reaches a given loss in far fewer epochs than AdamW, but suits only kernels with several outputs.
        self._kernels = [tensor for tensor in trainable if tensor.ndim > 1 and len(tensor) > 4]
        self._momenta = [torch.zeros_like(tensor) for tensor in self._kernels]
        others = [tensor for tensor in trainable if tensor.ndim == 1 or len(tensor) <= 4]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.99), foreach=True)

    def epoch(
        self, frames: LabelledImageBatch, span: tuple[float, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """One pass, which covers `span` of the run from 0 to 1. Returns the mean of each loss."""
        self.model.train()
        batches = np.array_split(rng.permutation(len(frames)), max(1, len(frames) // self._settings.batch))
        totals: Counter[str] = Counter()
        for rows, done in zip(batches, np.linspace(*span, len(batches) + 2)[1:-1], strict=True):
            totals.update(self._compute_gradients(frames.images[rows], frames.labels[rows]))
            self._apply_gradients(self._settings.lr * min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2)
            self._send_heartbeat()
        self._advance_loss_schedule()
        return {name: total / len(batches) for name, total in totals.items()}

    def _advance_loss_schedule(self) -> None:
        if hasattr(self._criterion, "update"):  # models with two heads shift their weight by epoch
            self._criterion.update()

    def _compute_gradients(self, images: ByteArray, labels: FloatArray) -> dict[str, float]:
        row, slot = np.nonzero(area(labels))
        boxes = torch.from_numpy(np.hstack([get_centres(labels[row, slot]), get_sizes(labels[row, slot])]))
        targets = {"batch_idx": torch.from_numpy(row).float(), "cls": torch.zeros(len(row)), "bboxes": boxes}
        pixels = torch.from_numpy(images).to(self._device).permute(0, 3, 1, 2).float().div_(255)
        losses, parts = self._criterion(self.model(pixels), targets)
        if not losses.isfinite().all():
            raise FloatingPointError("the detector's loss is not finite; lower optimiser.lr")
        self.model.zero_grad()
        (losses.sum() / len(images)).backward()
        return {name: float(value) for name, value in parts.items()}

    @torch.no_grad()
    def _apply_gradients(self, lr: float) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), _GRAD_CLIP, foreach=True)
        self._adam.param_groups[0]["lr"] = lr * _ADAM_LR_FRACTION
        self._adam.step()
        for kernel, momentum in zip(self._kernels, self._momenta, strict=True):
            update = compute_muon_update(kernel.grad, momentum)
            kernel.mul_(1 - lr * self._settings.weight_decay).sub_(update, alpha=lr)

    def make_predictor(self) -> Predictor:
        """Return a predictor with a copy of the current weights."""
        head = TopDetectionHead(self.model).to(self._device)

        @torch.inference_mode()
        def predict(images: ByteArray) -> FloatArray:
            parts = []
            for part in torch.from_numpy(images).split(self._settings.batch):
                parts.append(head(part.to(self._device)))
                self._send_heartbeat()
            return torch.cat(parts).cpu().numpy()

        return predict

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor.contiguous() for name, tensor in self.model.state_dict().items()}

    def get_moments(self) -> dict[str, torch.Tensor]:
        muon = {f"muon/{index}": value.contiguous() for index, value in enumerate(self._momenta)}
        return get_named_moments(self._adam, "adam") | muon

    def restore(self, weights: dict[str, torch.Tensor], moments: dict[str, torch.Tensor], epoch_count: int) -> None:
        """Continue a new learner from the state after `epoch_count` epochs."""
        for _ in range(epoch_count):
            self._advance_loss_schedule()
        self.model.load_state_dict(weights)
        load_moments(self._adam, "adam", moments)
        for index, momentum in enumerate(self._momenta):
            momentum.copy_(moments[f"muon/{index}"])
