"""Lists, verifies, decodes and letterboxes one split of a data set with Ultralytics."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ....core.arrays import ByteArray, FloatArray
from ....core.errors import SkysweepError
from ..ultralytics_import import BaseDataset, Instances, LetterBox, cv2, img2label_paths, imread, verify_image_label
from .box_formats import area

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledImage:
    file: Path
    boxes: FloatArray  # (boxes, 4) of the target class: normalised centre and size
    grey: bool

    def load_letterboxed(self, px: int) -> tuple[ByteArray, FloatArray]:
        """Return the RGB image padded to `px` square, and its boxes as normalised corners."""
        image = imread(self.file, cv2.IMREAD_GRAYSCALE if self.grey else cv2.IMREAD_COLOR)
        if image is None or image.dtype != np.uint8:
            raise SkysweepError(f"{self.file}: cannot be read as an image of 8 or 16 bits; replace or remove it")
        boxes = Instances(self.boxes.copy(), np.zeros((0, 0, 2), np.float32))
        result: Any = LetterBox(px)({"img": image, "instances": boxes})
        corners = (result["instances"].bboxes / px).clip(0, 1)
        return result["img"][..., ::-1], corners[area(corners) > 0]


class _UncachedYoloDataset(BaseDataset):
    """`YOLODataset` would write a cache among the user's labels, and unpickle any that it finds there."""

    def get_labels(self) -> list[dict[str, Any]]:
        return []

    def build_transforms(self, hyp: Any = None) -> None:
        return None


def read_split(
    data: dict[str, Any],
    split_name: str,
    class_index: int,
    temporary_directory: Path,
    send_heartbeat: Callable[[], None],
) -> list[LabelledImage]:
    """Return a split's valid images, and log a count of the invalid ones. `data` is from `read_data_file`."""
    try:
        files = _UncachedYoloDataset(data[split_name], augment=False).im_files
    except FileNotFoundError as error:
        raise SkysweepError(
            f"{split_name}: {str(error.__cause__).split('. Supported')[0]}; correct that entry"
        ) from None
    images, errors = [], []
    for file, label_file in zip(files, img2label_paths([*files]), strict=True):
        readable, rows, problem = _verify_image(Path(file), label_file, data, temporary_directory)
        if rows is None:
            errors.append(f"{file}: {problem}")
        else:
            images.append(LabelledImage(readable, rows[rows[:, 0] == class_index, 1:], data["channels"] == 1))
        send_heartbeat()
    if errors:
        summary = (
            f"{split_name}: {len(errors):,} of {len(files):,} images or labels cannot be read, such as {errors[0]}"
        )
        if not any(len(image.boxes) for image in images):
            raise SkysweepError(f"{summary}; correct them")
        log.warning("%s; they are left out", summary)
    if stack := next((image.file for image in images if _has_pages(image.file)), None):
        log.warning("%s: has several bands or pages, and only the first is read; convert such images to RGB", stack)
    return images


def _verify_image(
    file: Path, label_file: str, data: dict[str, Any], temporary_directory: Path
) -> tuple[Path, Any, str]:
    """Return the file to decode, its label rows (None if invalid) and the error message."""
    # Ultralytics replaces a JPEG that ends unusually with a new encoding. Given a link, it replaces only the link.
    with tempfile.NamedTemporaryFile(dir=temporary_directory, suffix=file.suffix) as reserved:
        link = Path(reserved.name)
    link.symlink_to(file)
    # CVAT ends the row of a tracked box with its track's number, which is dropped as a keypoint of one value would be.
    keypoints = data.get("kpt_shape") or (1, 1)
    _, rows, *_, message = verify_image_label((str(link), label_file, "", False, data["nc"], *keypoints, False))
    if link.is_symlink():
        link.unlink()
    problem = " ".join(message.partition("image/label: ")[2].replace(str(link), file.name).split())
    return link if link.exists() else file, rows, problem


def _has_pages(file: Path) -> bool:
    if file.suffix.lower() not in (".tif", ".tiff"):
        return False
    with Image.open(file) as image:
        return getattr(image, "is_animated", False)
