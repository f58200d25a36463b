"""Ultralytics models: built from YAML, loaded from weights, and written as ONNX."""

import contextlib
import copy
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from ...core.errors import SkysweepError
from ...core.settings import read_mapping
from .manifest import GRAPH, SHIPPED, TARGET_CLASS, TENSORS, DetectorManifest, find_detector_directory
from .settings import DetectorSettings
from .ultralytics_import import OBB, YOLO, Detect, DetectionModel, get_cfg, torch_safe_load, yaml_model_load

NETWORKS = Path(__file__).parent / "networks"
DEFAULT_CONFIDENCE = 0.25  # Ultralytics' own


def build_initial_model(config: DetectorSettings, inputs: dict[str, Path]) -> Any:
    """Build the model that training starts from, with the target as its only class."""
    if config.start_from:
        start, _ = load_model(SHIPPED if config.start_from == "shipped" else inputs[config.start_from])
        model = build_model(start.yaml | {"nc": 1})
        model.load(start, verbose=False)
    else:
        model = build_model(_read_network(config.network, inputs) | {"nc": 1})
        head = model.model[-1]
        for branch in head.one2many["box_head"] if head.reg_max == 1 else ():
            # Boxes start one cell wide. At Ultralytics' four, they overlap a far target too little to learn from it.
            branch[-1].bias.data[:] = 0.5
            branch[-1].weight.data *= 0.1
    if type(model.model[-1]) is not Detect:
        raise SkysweepError(
            f"{config.start_from or config.network}: expected a Detect head, got {type(model.model[-1]).__name__}"
        )
    model.names, model.args.cls = {0: TARGET_CLASS}, config.optimiser.class_weight
    model.args.epochs = config.stop.epochs
    return model


def _read_network(name: str, inputs: dict[str, Path]) -> dict[str, Any]:
    if (path := inputs.get(name, NETWORKS / f"{name}.yaml")).is_file():
        return read_mapping(path)
    if re.fullmatch(r"yolo[\w-]+", name):  # it would download a name that looks like an address
        with contextlib.suppress(FileNotFoundError):
            return yaml_model_load(f"{name}.yaml")
    raise SkysweepError(f"network: {name} is unknown; expected a YAML file, yolov5-tiny, or a name such as yolov5n")


def build_model(network: dict[str, Any]) -> Any:
    try:
        model: Any = DetectionModel(copy.deepcopy(network), verbose=False)
    except Exception as error:  # a wrong line of YAML fails wherever its layer first does
        raise SkysweepError(f"network: Ultralytics cannot build it ({error!r}); correct the model YAML") from None
    model.args, model.task = get_cfg(), "detect"
    return _check_detection_model(model, "network")


def load_model(weights: Path) -> tuple[Any, DetectorManifest]:
    """Load a model from a detector directory or an Ultralytics weights file."""
    if weights.is_dir():
        weights = find_detector_directory(weights)
        manifest = DetectorManifest.read(weights)
        if manifest.network is None:
            raise SkysweepError(
                f"{weights}: contains only the ONNX graph; expected a `detector train` run or a .pt file"
            )
        model = build_model(manifest.network)
        model.names = {0: TARGET_CLASS}
        model.load_state_dict(load_file(weights / TENSORS))
        return model, manifest
    try:
        checkpoint, _ = torch_safe_load(weights.absolute(), safe_only=True)
        model = (checkpoint.get("ema") or checkpoint["model"]).float()
    except Exception as error:
        cause = str(error).replace("ERROR ❌️ ", "").split(". ")[0]
        raise SkysweepError(f"{weights}: not Ultralytics weights that load safely ({cause}); give a .pt file") from None
    stride = int(_check_detection_model(model, str(weights)).stride.max())
    side = int(torch.tensor((checkpoint.get("train_args") or {}).get("imgsz", 640)).max())
    return model, DetectorManifest(-(-side // stride) * stride, DEFAULT_CONFIDENCE)


def _check_detection_model(model: Any, source: str) -> Any:
    head = model.model[-1]
    if not isinstance(head, Detect) or isinstance(head, OBB) or model.yaml.get("channels", 3) != 3:
        raise SkysweepError(f"{source}: expected a YOLO model that detects axis-aligned boxes in RGB images")
    return model


def as_ultralytics(model: Any) -> Any:
    """Wrap `model` in Ultralytics' `YOLO` class, for `predict` and `save`."""
    plain = copy.deepcopy(model)
    plain.args = {}
    with tempfile.TemporaryDirectory() as scratch:  # it can only be made from a file
        torch.save({"model": plain, "train_args": {"task": "detect"}}, Path(scratch, "model.pt"))
        return YOLO(Path(scratch, "model.pt"))


class TopDetectionHead(torch.nn.Module):
    """Maps RGB bytes to the output of `OnnxYolo.predict`. The top box always survives NMS, so NMS is omitted."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().eval()
        if self.model.end2end:  # `predict` takes the head that goes with NMS, where there is one
            self.model.end2end = False
        self.model.fuse(verbose=False)
        self.model.set_head_attr(export=True, format="onnx", shape=None, xyxy=True)
        named = [index for index, name in self.model.names.items() if name.lower() == TARGET_CLASS]
        self._class_range = range(named[0], named[0] + 1) if named else range(self.model.model[-1].nc)
        self.eval()

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        rows = self.model(frames.permute(0, 3, 1, 2).float() / 255)  # (frames, 4 + classes + extras, anchors)
        rows = rows[0] if isinstance(rows, tuple) else rows
        first, end = self._class_range.start, self._class_range.stop
        if self.model.end2end:  # its only head gives (frames, boxes, 4 + score + class + extras)
            rows = rows.permute(0, 2, 1)
            scores = rows[:, 4] * ((first <= rows[:, 5]) & (rows[:, 5] < end))
        else:
            scores = rows[:, 4 + first : 4 + end].amax(1)
            if end - first < (classes := self.model.model[-1].nc):  # a box belongs to its likeliest class alone
                scores = scores * (scores >= rows[:, 4 : 4 + classes].amax(1))
        score, anchor = scores.max(1, keepdim=True)
        box = rows[:, :4].gather(2, anchor[:, None].expand(-1, 4, 1))[..., 0]
        return torch.cat([(box / frames.shape[1]).clamp(0, 1), score], 1)


def export_onnx(model: Any, px: int, directory: Path) -> None:
    example, names = torch.zeros(2, px, px, 3, dtype=torch.uint8), {"frames": {0: "n"}, "best": {0: "n"}}
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter, which Ultralytics also uses, takes a fraction of the newer one's time.
        torch.onnx.export(
            TopDetectionHead(model),
            (example,),
            directory / GRAPH,
            input_names=["frames"],
            output_names=["best"],
            dynamic_axes=names,
            opset_version=18,
            dynamo=False,
        )
