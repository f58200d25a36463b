"""Settings of a detector trial."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from ...core.settings import Settings
from ...envs.scene.scenario import ScenarioField
from ...envs.simulators.airsim.config import AirSimConfig
from ...envs.simulators.factory import SimulatorName
from ..trial import TrialConfig


class Stop(Settings):
    epochs: int = Field(120, ge=1)
    """Passes over `data.frames` frames, or over your data set."""


class DetectorDataConfig(Settings):
    frames: int = Field(10_000, ge=16)
    """Number of training frames."""
    fresh: bool | None = None
    """Collect new scenes for every epoch. By default, only on the embedded simulator."""
    other_cameras: float = Field(0.5, ge=0, le=1)
    """On the embedded simulator, the fraction of training frames from cameras that tilt, turn or look down."""
    clutter: float = Field(0.5, ge=0, le=1)
    """On the embedded simulator, the fraction of training frames in which synthetic textures replace the background."""
    validation_frames: int = Field(1000, ge=16)
    """Number of frames from separate scenes, scored after every epoch."""
    test_frames: int = Field(10_000, ge=16)
    """Number of frames from a third set of scenes, scored at the end. As many are collected to fit `calibrated`."""
    dataset: str | None = None
    """Your own YOLO-format data set, in place of a simulator: its `data.yaml`, its directory or an archive of it."""
    target_class: str | None = None
    """Its class to detect, by name or number. By default the only one, or the one named `target`."""


class DetectorOptimiserConfig(Settings):
    lr: PositiveFloat = 0.02
    """The peak rate, which falls to zero along a cosine."""
    weight_decay: NonNegativeFloat = 0.02
    """Each step shrinks the kernels by this fraction of the learning rate."""
    batch: int = Field(64, ge=2, le=4096)
    """Frames in each gradient step."""
    class_weight: PositiveFloat = 2
    """Weight of the classification loss. With Ultralytics' 0.5, a small network confuses decoys with the target."""


class Compute(Settings):
    threads: int = Field(1, ge=1, le=256)
    """CPU cores for the trial."""
    gpus: float = Field(0, ge=0, le=1)
    """The trial's share of a GPU."""


class DetectorSettings(TrialConfig):
    progress_metric: ClassVar[str] = "val/map50"
    final_metric: ClassVar[str] = "eval/map50"

    kind: Literal["detector"] = "detector"
    """Marks this config as one that trains a detector."""
    scenario: ScenarioField = Field("three-gaps", validate_default=True)
    """Gives the target, the decoys and the camera. A path, or the name of a shipped scenario."""
    simulator: SimulatorName = "embedded"
    """`embedded`, `airsim`, or `module:name` of your own."""
    simulator_options: dict[str, Any] = Field({})
    """For a simulator of your own, whose `Options` class types them."""
    airsim: AirSimConfig = AirSimConfig()
    """How to reach AirSim, for `simulator: airsim`."""
    network: str = "yolov5-tiny"
    """An Ultralytics model YAML: a path, `yolov5-tiny`, or one of Ultralytics' own names such as `yolov5n`."""
    start_from: str | None = None
    """`shipped`, a `detector train` run, or a file of Ultralytics weights, to fine-tune instead of `network`."""
    px: int = Field(128, ge=64, le=1280, multiple_of=32)
    """Side of the frames."""
    confidence: float = Field(0.5, gt=0, lt=1)
    """A box counts when its score is above this."""
    data: DetectorDataConfig = DetectorDataConfig()
    """The frames to train and score on."""
    optimiser: DetectorOptimiserConfig = DetectorOptimiserConfig()
    """Muon for the kernels and Adam for the rest."""
    compute: Compute = Compute()
    """What the trial asks Ray for."""
    stop: Stop = Stop()
    """When training ends."""

    @classmethod
    def from_stored(cls, data: dict[str, Any], source: str) -> Self:
        return super().from_stored(data | {"data": {"other_cameras": 0, "clutter": 0} | data.get("data", {})}, source)

    @property
    def total_steps(self) -> int:
        return self.stop.epochs
