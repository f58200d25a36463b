"""Detection of blank frames, which indicate a broken renderer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....simulator import Imager

_UNIFORM_INTENSITY_RANGE, _UNIFORM_DEPTH_RANGE_M, _BLACK = 2, 1e-3, 4


def is_blank(imager: Imager, *frames: NDArray[Any]) -> bool:
    """Return whether `frames` are uniform. Pass frames from two altitudes, as one may show only a wall."""
    pixels = np.array(frames, float).reshape(-1, 3 if imager.kind == "colour" else 1)
    if imager.kind == "depth":
        # Some levels return all ones, or normalised depths. Uniform depth at `range_m` is valid: nothing is in range.
        is_uniform = np.ptp(pixels) <= _UNIFORM_DEPTH_RANGE_M and pixels.max() < imager.range_m
        return is_uniform or pixels.max() <= 1 < imager.range_m
    half_height = math.atan(math.tan(math.radians(imager.fov_deg) / 2) * imager.height / imager.width)
    sees_ground = math.radians(imager.pitch_deg) < half_height
    return pixels.max() <= _BLACK or (sees_ground and np.ptp(pixels, axis=0).max() <= _UNIFORM_INTENSITY_RANGE)


def get_hint(imager: Imager) -> str:
    if imager.kind == "depth":
        return "its DepthPlanar images are not in metres; use a build that has AirSim's depth materials, and a GPU"
    return "check the GPU driver and the level's lights, and start it with -RenderOffScreen instead of -nullrhi"
