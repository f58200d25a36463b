"""Converts lidar scans to blocked cells, with a safety margin around each hit."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ....core.arrays import BoolArray, FloatArray, IntArray


class OccupancyMapper:
    def __init__(self, shape: tuple[int, ...], margin: int) -> None:
        self._hit, self._margin = np.zeros(shape, bool), margin
        ys, xs = np.ogrid[-margin : margin + 1, -margin : margin + 1]
        self._disc = xs**2 + ys**2 <= margin * (margin + 1)

    def inflate_obstacles(self, footprint: BoolArray) -> BoolArray:
        """Return `footprint` inflated by the margin."""
        return ndimage.binary_dilation(footprint, self._disc)

    def sweep(self, position: FloatArray, ranges: FloatArray) -> tuple[IntArray, IntArray]:
        """Integrate one scan. Return the xs and ys of the cells within the margin of its new hits."""
        beams = np.flatnonzero(np.isfinite(ranges))
        return self.add_hits(complex(*position[:2]) + ranges[beams] * np.exp(2j * np.pi * beams / len(ranges)))

    def add_hits(self, points: NDArray[np.complexfloating]) -> tuple[IntArray, IntArray]:
        """Integrate hits given in cells as x + iy. Return the xs and ys within the margin of the new ones."""
        xs, ys = self._filter_on_map(np.floor(points.real).astype(int), np.floor(points.imag).astype(int))
        new = ~self._hit[ys, xs]
        self._hit[ys, xs] = True
        dy, dx = np.array(self._disc.nonzero()) - self._margin
        xs, ys = self._filter_on_map(xs[new, None] + dx, ys[new, None] + dy)
        ys, xs = np.divmod(np.unique(ys * self._hit.shape[1] + xs), self._hit.shape[1])
        return xs, ys

    def _filter_on_map(self, xs: IntArray, ys: IntArray) -> tuple[IntArray, IntArray]:
        inside = (xs >= 0) & (ys >= 0) & (xs < self._hit.shape[1]) & (ys < self._hit.shape[0])
        return xs[inside], ys[inside]
