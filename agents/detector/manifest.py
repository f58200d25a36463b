"""The storage format of a detector."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ...core.errors import SkysweepError
from ...core.formats import Format, make_damaged_error

FORMAT = Format(1)
MANIFEST, GRAPH, TENSORS = "detector.json", "yolo.onnx", "weights.safetensors"
TARGET_CLASS = "target"
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class DetectorManifest:
    px: int  # side of the frames that the network takes
    confidence: float  # a box counts when its score is above this
    network: dict[str, Any] | None = None  # the Ultralytics model YAML that TENSORS fits
    calibration: dict[str, Any] | None = None  # from `noise_model.fit_calibration`
    scenario: dict[str, Any] | None = None  # that it was trained for

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / MANIFEST
        try:
            return cls(**FORMAT.read(path))
        except FileNotFoundError:
            raise SkysweepError(
                f"{directory}: contains no {MANIFEST}; expected a `detector train` run or a .pt file"
            ) from None
        except TypeError:
            raise make_damaged_error(path) from None

    def write(self, directory: Path) -> None:
        FORMAT.write(directory / MANIFEST, asdict(self))


def find_detector_directory(model: Path) -> Path:
    """Return the detector's directory in a run's `model` directory: itself, or a team's `detector` subdirectory."""
    return model / "detector" if (model / "detector" / MANIFEST).is_file() else model
