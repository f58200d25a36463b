"""Reading a user's directory of photographs."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ....core.arrays import ByteArray
from ....core.errors import SkysweepError

SIDE_PX = 256
MAX_PHOTOGRAPHS = 500
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")


def read_photographs(directory: Path) -> list[ByteArray]:
    """Return the centre crop of each image in or under `directory`, as (SIDE_PX, SIDE_PX, 3) RGB."""
    directory = directory.expanduser()
    if not directory.is_dir():
        raise SkysweepError(f"mujoco.textures: {directory} is not a directory; expected one that contains photographs")
    names = sorted(path.relative_to(directory) for path in directory.rglob("*") if path.suffix.lower() in _SUFFIXES)
    paths = [directory / name for name in names if not any(part.startswith(".") for part in name.parts)]
    if not paths:
        raise SkysweepError(f"mujoco.textures: {directory} contains no photographs; add some as {', '.join(_SUFFIXES)}")
    if len(paths) > MAX_PHOTOGRAPHS:
        raise SkysweepError(
            f"mujoco.textures: {directory} contains {len(paths)} photographs; expected at most {MAX_PHOTOGRAPHS}"
        )
    return [_read_image(path) for path in paths]


def _read_image(path: Path) -> ByteArray:
    try:
        with Image.open(path) as file:
            file.draft("RGB", (SIDE_PX, SIDE_PX))
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # Pillow would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(ImageOps.fit(image.convert("RGB"), (SIDE_PX, SIDE_PX)))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SkysweepError(f"mujoco.textures: cannot read {path} ({error}); replace or remove it") from None
