"""A detector: a class that takes no arguments and gives one box for each UAV that is asked about."""

import numpy as np


class YellowPixels:
    """The box around all that is yellow, so any yellow decoy fools it."""

    colour_px = 96  # side of the RGB frames that it wants

    def __call__(self, reading, mask):
        frames = reading.colour[mask]
        yellow = (frames[..., 0] > 120) & (frames[..., 2] < 50)
        columns, rows = yellow.any(axis=1), yellow.any(axis=2)
        ends = [self.colour_px - line[:, ::-1].argmax(axis=1) for line in (columns, rows)]
        boxes = np.stack([columns.argmax(axis=1), rows.argmax(axis=1), *ends], axis=1) / self.colour_px
        return boxes * rows.any(axis=1, keepdims=True)  # left, top, right, bottom; zeros when nothing is seen
