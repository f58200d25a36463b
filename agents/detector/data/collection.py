"""Labelled frames, and collecting them from a simulator."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np

from ....core.arrays import BoolArray, ByteArray, FloatArray
from ....core.errors import SkysweepError
from ....envs.layouts.layout import Layout
from ....envs.scene.scenario import Scenario
from ....envs.simulator import POLICY_PX, Imager, Reading, Sensors, Simulator, SimulatorFactory, Status
from ....envs.simulators.embedded.simulator import EmbeddedSimulator
from .augmentation import BackgroundAugmenter
from .box_formats import get_sizes
from .pose_sampler import compute_camera_axes, project_solids
from .scene_generator import SceneDistribution, draw_scene, is_decoy, is_seen_from_any_side

MIN_DECOY_WIDTH = 0.02  # fraction of the frame; the same as for the target's true box
_FRAMES_PER_SCENE = 16
_MAX_FAILED_SCENES = 20
_BACKGROUND = "background"


class Split(IntEnum):
    """Each split has its own random stream, so splits share no scenes for any seed."""

    TRAIN = 9001
    VALIDATION = 9002
    CALIBRATION = 9003
    TEST = 9004


@dataclass(frozen=True)
class LabelledImageBatch:
    images: ByteArray  # (frames, px, px, 3), RGB
    labels: FloatArray  # (frames, boxes >= 1, 4): the targets' boxes, padded with zeros
    # (frames, 4): where a target may show that is too small or too hidden to be labelled. A box there is not false.
    unlabelled: FloatArray
    range_m: FloatArray  # (frames,), to the target; 0 if unknown
    decoy: BoolArray  # (frames,), a decoy is in view

    def __len__(self) -> int:
        return len(self.images)

    @property
    def columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self.columns))

    @classmethod
    def allocate(cls, count: int, px: int, boxes: int = 1) -> Self:
        labels, unlabelled, range_m = (np.zeros((count, *shape), np.float32) for shape in [(boxes, 4), (4,), ()])
        return cls(np.zeros((count, px, px, 3), np.uint8), labels, unlabelled, range_m, np.zeros(count, bool))

    @classmethod
    def take(cls, batches: Iterator[Self], count: int) -> Self:
        first = next(batches)
        return cls.allocate(count, first.images.shape[1], first.labels.shape[1]).fill_from(
            itertools.chain([first], batches)
        )

    def fill_from(self, batches: Iterator[Self]) -> Self:
        """Overwrite every row with the first rows of `batches`."""
        row_count = 0
        while row_count < len(self):
            batch = next(batches)[: len(self) - row_count]
            for destination, source in zip(self.columns, batch.columns, strict=True):
                destination[row_count : row_count + len(batch)] = source
            row_count += len(batch)
        return self


class FrameCollector:
    """Takes labelled frames in one world of a simulator. Without `simulators`, it is the embedded one.

    The cameras head any way if `turns`, or if the scenario's target is seen from any side. Otherwise they head north.
    `augmenter`, which needs the embedded simulator, replaces the background.
    """

    def __init__(
        self,
        scenario: Scenario,
        px: int,
        simulators: SimulatorFactory | None = None,
        send_heartbeat: Callable[[], None] = lambda: None,
        turns: bool = False,
        augmenter: BackgroundAugmenter | None = None,
    ) -> None:
        self._scenario, self._send_heartbeat = scenario, send_heartbeat
        self._turns = turns or is_seen_from_any_side(scenario)
        if simulators is None:  # a server's vehicles are fixed, but here each further UAV is a further view
            uavs = scenario.uavs.model_copy(update={"starts": ((0.0, 0.0, 0.0),) * _FRAMES_PER_SCENE})
            scenario = scenario.model_copy(update={"uavs": uavs, "groups": {}})
        self._view_count = len(scenario.uav_names)
        cameras = {
            "colour": Imager.on(scenario.uavs.camera, "colour", px, px),
            "true_boxes": Imager.on(scenario.uavs.camera, "boxes", POLICY_PX, POLICY_PX),
        }
        self._augmenter = augmenter
        if augmenter:
            cameras[_BACKGROUND] = replace(cameras["colour"], hides_targets=True)
        self._simulator: Simulator = (simulators or EmbeddedSimulator)(scenario, 1, Sensors(cameras, turns=self._turns))
        # Flying on gives a small team as many frames from a scene as a large one, and tilts a camera that can tilt.
        self._reading_count = max(_FRAMES_PER_SCENE // self._view_count, 1 if scenario.uavs.camera.stabilised else 2)

    def iter_batches(self, seed: Sequence[int], distribution: SceneDistribution) -> Iterator[LabelledImageBatch]:
        """Yield batches indefinitely, each valid until the next is requested. `seed` starts with a `Split`."""
        failed = 0
        for scene in itertools.count(1):
            layout = draw_scene(self._scenario, [*seed, scene], self._view_count, distribution, self._turns)
            failed += 1
            for batch in self._capture_scene(layout, np.random.default_rng([*seed, scene, 2])):
                failed = 0
                yield batch
            if failed == _MAX_FAILED_SCENES:
                raise SkysweepError(f"the simulator failed in {failed} scenes in a row; try `skysweep sim check`")

    def close(self) -> None:
        self._simulator.close()

    def _capture_scene(self, layout: Layout, rng: np.random.Generator) -> Iterator[LabelledImageBatch]:
        flying = np.ones((1, self._view_count), bool)
        self._simulator.reset(0, layout)
        for index in range(self._reading_count):
            if index:
                velocity = rng.uniform(-1, 1, (*flying.shape, 3)) * self._scenario.uavs.max_speed_mps
                self._simulator.command(velocity, flying)
            while (reading := self._simulator.read()).status[0] == Status.BUSY:
                pass
            self._send_heartbeat()
            flying = flying & ~reading.contact
            if reading.status[0] == Status.LOST or not flying.any():
                return
            frames = self._label_frames(reading, layout)
            if self._augmenter:
                self._augmenter.replace_backgrounds(frames.images, reading[_BACKGROUND][0])
            yield frames if flying.all() else frames[flying[0]]

    def _label_frames(self, reading: Reading, layout: Layout) -> LabelledImageBatch:
        if reading.colour is None or reading.true_boxes is None:
            raise SkysweepError("expected `colour` and `true_boxes` in the simulator's reading, got None")
        camera, positions, boxes = self._scenario.uavs.camera, reading.position[0], reading.true_boxes[0]
        axes = compute_camera_axes(camera, np.zeros(len(positions)) if layout.headings is None else layout.headings)
        projected = project_solids(layout.solids, positions, axes, camera.fov_deg)
        ahead = ((layout.target - positions) * axes[:, 0]).sum(1) > 0
        # A reading does not tell the tilt, so with a tilting camera a target ahead may be anywhere in the frame.
        target = projected[:, 0] if camera.stabilised else ahead[:, None] * np.array([0.0, 0, 1, 1])
        decoy = (get_sizes(projected[:, is_decoy(layout.solids)]).min(2) >= MIN_DECOY_WIDTH).any(1)
        unlabelled = target * ~boxes.any(1, keepdims=True)
        return LabelledImageBatch(
            reading.colour[0], boxes[:, None], unlabelled, np.linalg.norm(positions - layout.target, axis=1), decoy
        )
