"""The only module that imports Ultralytics: offline, with settings of its own, and loading no code from weights.

Its trainer and validator are never called. They hold the weight downloads that no switch turns off, and the MLflow
and Tune callbacks.
"""

import contextlib
import os
from pathlib import Path
from typing import Any
from unittest import mock

from PIL import Image

from ...core.extras import require_extra
from ...core.paths import get_data_directory

_ENVIRONMENT = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "ULTRALYTICS_SAFE_LOAD": "true",
    "YOLO_CONFIG_DIR": str(get_data_directory()),
}

# Neither patch alters Ultralytics. Each undoes what importing it does to the rest of the process, for which it has no
# switch. It reads the variables once and sets some of its own, and none of them should reach the user's other programs.
# It replaces `Image.open` with a version that answers any broken image by trying to install a package.
with require_extra("detector"), mock.patch.dict(os.environ, _ENVIRONMENT), mock.patch.object(Image, "open", Image.open):
    import cv2
    from ultralytics import YOLO
    from ultralytics.cfg import get_cfg
    from ultralytics.data import BaseDataset
    from ultralytics.data.augment import LetterBox
    from ultralytics.data.utils import (
        IMG_FORMATS,
        check_det_dataset,
        find_dataset_yaml,
        img2label_paths,
        verify_image_label,
    )
    from ultralytics.nn.modules import OBB, Detect
    from ultralytics.nn.tasks import DetectionModel, torch_safe_load, yaml_model_load
    from ultralytics.utils import YAML
    from ultralytics.utils.instance import Instances
    from ultralytics.utils.patches import imread

__all__ = [
    "IMG_FORMATS",
    "OBB",
    "YAML",
    "YOLO",
    "BaseDataset",
    "Detect",
    "DetectionModel",
    "Instances",
    "LetterBox",
    "check_dataset_offline",
    "cv2",
    "find_dataset_yaml",
    "get_cfg",
    "img2label_paths",
    "imread",
    "torch_safe_load",
    "verify_image_label",
    "yaml_model_load",
]


def check_dataset_offline(file: Path) -> dict[str, Any]:
    """Ultralytics' reading of a data set's YAML file, without running its `download` entry or fetching a font."""
    from matplotlib import font_manager

    # Even offline, it fetches a font for its plots unless Matplotlib knows a file of that name. We draw no such plot.
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        substitute = get_data_directory() / "fonts" / name
        if not substitute.exists():
            substitute.parent.mkdir(parents=True, exist_ok=True)
            if substitute.is_symlink():  # to an installation that is gone
                substitute.unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):  # a concurrent process created it first
                substitute.symlink_to(font_manager.findfont("DejaVu Sans"))
        if all(font.fname != str(substitute) for font in font_manager.fontManager.ttflist):
            font_manager.fontManager.addfont(str(substitute))
    return check_det_dataset(file, autodownload=False)
