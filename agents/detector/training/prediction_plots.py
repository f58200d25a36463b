"""Plots sample predictions."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..data.collection import LabelledImageBatch
from ..runtime import OnnxYolo, filter_by_confidence

_COLUMNS, _ROWS, _TILE_PX = 6, 4, 256
_LABEL_COLOUR, _FOUND_COLOUR = "white", "#ff2d55"


def draw_predictions(yolo: OnnxYolo, frames: LabelledImageBatch, path: Path) -> None:
    """Frames spread evenly over the set, with labels in white, and the box and its score in red."""
    frames = frames[np.unique(np.linspace(0, len(frames) - 1, _COLUMNS * _ROWS).astype(int))]
    sheet = Image.new("RGB", (_COLUMNS * _TILE_PX, -(-len(frames) // _COLUMNS) * _TILE_PX))
    predictions = yolo.predict(frames.images)
    for index, (box, score) in enumerate(
        zip(filter_by_confidence(predictions, yolo.confidence), predictions[:, 4], strict=True)
    ):
        tile = Image.fromarray(frames.images[index]).resize((_TILE_PX, _TILE_PX), Image.Resampling.NEAREST)
        pen = ImageDraw.Draw(tile)
        for label in frames.labels[index][frames.labels[index].any(1)]:
            pen.rectangle((label * _TILE_PX).tolist(), outline=_LABEL_COLOUR, width=3)
        if box.any():
            pen.rectangle((box * _TILE_PX).tolist(), outline=_FOUND_COLOUR)
            pen.text((4, 2), f"{score:.2f}", _FOUND_COLOUR, font_size=16, stroke_width=2, stroke_fill="white")
        pen.rectangle((0, 0, _TILE_PX, _TILE_PX), outline="black")
        sheet.paste(tile, (index % _COLUMNS * _TILE_PX, index // _COLUMNS * _TILE_PX))
    sheet.save(path)
