"""A user's data set in Ultralytics' YOLO format, as a source of frames. Its files are only ever read."""

import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ....core.errors import SkysweepError
from ..manifest import TARGET_CLASS
from .collection import LabelledImageBatch, Split
from .dataset_config import read_data_file
from .labelled_images import LabelledImage, read_split
from .scene_generator import SceneDistribution

log = logging.getLogger(__name__)

_BATCH = 64
_VALIDATION_FRACTION = 0.2  # used when the data set has no `val` split


class DataSet:
    """A YOLO-format data set. If `trains` is false, only the test split is read."""

    def __init__(
        self,
        path: Path,
        px: int,
        target_class: str | None,
        trains: bool = True,
        send_heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self._path, self._px, self._send_heartbeat = path, px, send_heartbeat
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="skysweep-dataset-")
        try:
            self._data = read_data_file(path, Path(self._temporary_directory.name))
            if (bands := self._data["channels"]) not in (1, 3):
                raise SkysweepError(f"{path}: channels: expected 1 or 3, got {bands} bands; convert the images")
            self._class = _find_class_index(self._data["names"], target_class, path)
            self._images = (
                self._read_training_splits()
                if trains
                else {Split.TEST: self._read_test_split() or self._read_scoring_split()}
            )
        except BaseException:
            self.close()
            raise
        self._is_mirrored = np.zeros(1, bool)  # for each training frame
        self._max_box_count = max(len(image.boxes) for images in self._images.values() for image in images)

    @cached_property
    def _training(self) -> LabelledImageBatch:
        return self._load_images(self._images[Split.TRAIN])

    def count_resident_frames(self) -> int:
        return len(self._images[Split.TRAIN]) + len(self._images[Split.VALIDATION])

    def training(self, epoch: int) -> LabelledImageBatch:
        # A fixed set has less variety than a simulator, so each epoch mirrors a different half.
        frames = self._training
        was_mirrored, self._is_mirrored = self._is_mirrored, np.random.default_rng(epoch).random(len(frames)) < 0.5
        for row in np.flatnonzero(self._is_mirrored != was_mirrored):
            frames.images[row] = frames.images[row, :, ::-1]
            boxes = frames.labels[row, : np.count_nonzero(frames.labels[row].any(1))]
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        return frames

    def get_evaluation_batches(
        self, split: Split, distribution: SceneDistribution = SceneDistribution.VARIED
    ) -> tuple[Iterator[LabelledImageBatch], int]:
        images = self._images[split]
        return map(self._load_images, itertools.batched(images, _BATCH, strict=False)), len(images)

    def close(self) -> None:
        self._temporary_directory.cleanup()

    def _read_training_splits(self) -> dict[Split, list[LabelledImage]]:
        train = self._read_split("train")
        train, val = (train, self._read_split("val")) if self._data["val"] else self._split_for_validation(train)
        return {
            Split.TRAIN: train,
            Split.VALIDATION: val,
            Split.CALIBRATION: val,
            Split.TEST: self._read_test_split() or val,
        }

    def _read_scoring_split(self) -> list[LabelledImage]:
        if self._data["val"] or not self._data["train"]:
            return self._read_split("val")
        log.warning("%s: has no `val`, so `train` is scored; this overestimates weights trained on it", self._path)
        return self._read_split("train")

    def _read_test_split(self) -> list[LabelledImage]:
        """Return the test split, or an empty list if it is declared but missing or unlabelled."""
        try:
            return self._read_split("test") if self._data["test"] else []
        except SkysweepError as error:
            log.warning("the test split is not used: %s", error)
            return []

    def _read_split(self, split_name: str) -> list[LabelledImage]:
        try:
            if not self._data[split_name]:
                raise SkysweepError(f"{split_name}: is missing; expected a directory of images")
            images = read_split(
                self._data, split_name, self._class, Path(self._temporary_directory.name), self._send_heartbeat
            )
        except SkysweepError as error:
            raise SkysweepError(f"{self._path}: {error}") from None
        if not any(len(image.boxes) for image in images):
            raise SkysweepError(
                f"{self._path}: {split_name}: no box of class {self._class} ({self._data['names'][self._class]}); "
                "the labels of images/NAME.jpg go in labels/NAME.txt"
            )
        return images

    def _split_for_validation(self, images: list[LabelledImage]) -> tuple[list[LabelledImage], list[LabelledImage]]:
        """Hold out the last images, not random ones, since adjacent images are often frames of one video."""
        boxed, empty = ([image for image in images if bool(len(image.boxes)) == has] for has in (True, False))
        if len(boxed) < 2:
            raise SkysweepError(f"{self._path}: has no `val`, and one labelled image cannot be split; add more")
        boxed_end, empty_end = (int(len(group) * (1 - _VALIDATION_FRACTION)) for group in (boxed, empty))
        return boxed[:boxed_end] + empty[:empty_end], boxed[boxed_end:] + empty[empty_end:]

    def _load_images(self, images: Sequence[LabelledImage]) -> LabelledImageBatch:
        frames = LabelledImageBatch.allocate(len(images), self._px, self._max_box_count)
        for row, image in enumerate(images):
            frames.images[row], boxes = image.load_letterboxed(self._px)
            frames.labels[row, : len(boxes)] = boxes
            self._send_heartbeat()
        return frames


def _find_class_index(names: dict[int, str], target_class: str | None, path: Path) -> int:
    if not target_class and len(names) == 1:
        return 0
    target_class = target_class or TARGET_CLASS
    indices = {normalise(name): index for normalise in (str.lower, str) for index, name in names.items()}
    indices = {str(index): index for index in names} | indices
    if (index := indices.get(target_class, indices.get(target_class.lower()))) is None:
        raise SkysweepError(
            f"{path}: has no class '{target_class}'; set data.target_class to one of {', '.join(names.values())}"
        )
    return index
