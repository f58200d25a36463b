"""Synthetic backgrounds, which make the detector learn the target's shape and not only its colour.

A canvas follows the dead-leaves model: random polygons whose sizes have a power-law distribution.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ....core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from ....core.jit import kernel

_SIDE = 256  # a power of two, so that a canvas wraps round cheaply
_WALLS = 8
_LAYERS = 2 + _WALLS  # the sky, the ground, and upright patches before them


class BackgroundAugmenter:
    def __init__(self, colour: FloatArray, rng: np.random.Generator, canvases: int) -> None:
        """Generate `canvases` textures, in which many polygons are close to the target's `colour`."""
        self._rng, self._canvases = rng, np.stack([_generate_canvas(colour, rng) for _ in range(canvases)])

    def replace_backgrounds(self, images: ByteArray, backgrounds: ByteArray) -> None:
        """Texture `images` (n, px, px, 3) in place, except where they differ from the target-free `backgrounds`."""
        rng, shape = self._rng, (len(images), _LAYERS)
        horizon = rng.uniform(0.2, 0.8, (len(images), 1))
        width = 0.5 * 2 ** rng.uniform(-4, 0, shape)
        left, foot = rng.uniform(-width, 1), horizon + rng.uniform(0, 1, shape) * width
        extents = np.stack([left, foot - width * rng.uniform(0.7, 5, shape), left + width, foot], axis=-1)
        extents[:, :2] = 0, 0, 1, 1
        extents[:, 1, 1] = horizon[:, 0]
        extents[:, 0, 3] = horizon[:, 0]
        extents *= (rng.random(shape) < [0.8, 0.8, *[0.6] * _WALLS])[..., None]

        # From a pixel to a point of the canvas. The ground recedes towards the horizon.
        angle, zoom = rng.uniform(0, 2 * np.pi, shape), _SIDE * 2 ** rng.uniform(-3.5, 0.7, shape)
        zoom[:, 2:] /= np.sqrt(width[:, 2:])
        across, down = zoom * 2 ** rng.uniform(-0.5, 1, shape), zoom * 2 ** rng.uniform(-1, 0.5, shape)
        perspective = rng.uniform(-3, 10, shape).clip(0) * (np.arange(_LAYERS) == 1)
        axes = across * np.cos(angle), across * np.sin(angle), -down * np.sin(angle), down * np.cos(angle)
        views = np.stack(
            [*axes, *rng.uniform(0, _SIDE, (2, *shape)), perspective, rng.uniform(0.6, 1.2, shape)], axis=-1
        )
        boxes = (extents.clip(0, 1) * images.shape[1]).astype(np.int64)
        differs = images != backgrounds
        target_mask = differs[..., 0] | differs[..., 1] | differs[..., 2]
        _draw_layers(images, target_mask, self._canvases, rng.integers(len(self._canvases), size=shape), boxes, views)


def _generate_canvas(colour: FloatArray, rng: np.random.Generator) -> ByteArray:
    count = round(2 ** rng.uniform(4, 8.5))
    colours = _sample_palette(colour, rng)[rng.integers(5, size=count + 1)]
    colours = colours * rng.normal(1, rng.uniform(0, 0.25), (count + 1, 1)) + rng.normal(0, 8, colours.shape)
    background, *fills = map(tuple, colours.clip(0, 255).astype(int).tolist())
    image = Image.new("RGB", (_SIDE, _SIDE), background)
    draw = ImageDraw.Draw(image)
    for outline, fill in zip(_sample_leaves(count, rng), fills, strict=True):
        draw.polygon(outline.tolist(), fill)
    pixels = np.asarray(image.filter(ImageFilter.BoxBlur(rng.uniform(0, 1.8) ** 2)), np.float32)
    for cells in (4, 12, 48):  # shading and tints, from broad to fine
        noise = rng.normal(0, rng.uniform(0, 0.2), (cells, cells, 1)) + rng.normal(0, 0.02, (cells, cells, 3))
        shading = Image.fromarray((128 * (1 + noise)).clip(0, 255).astype(np.uint8))
        pixels *= np.asarray(shading.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)) * np.float32(1 / 128)
    return pixels.clip(0, 255).astype(np.uint8)


def _sample_palette(colour: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Sample five colours of varied saturation and brightness, usually with some close to `colour`."""
    greys = rng.uniform(0, 255, (5, 1))
    colours = (greys + rng.random((5, 1)) * (rng.uniform(0, 255, (5, 3)) - greys)) * rng.uniform(0.2, 1.4, (5, 1))
    similar_count = max(int(rng.integers(-1, 5)), 0)
    colours[:similar_count] = colour * rng.uniform(0.55, 1.15, (similar_count, 1)) + rng.normal(
        0, rng.uniform(5, 50), (similar_count, 3)
    )
    return colours


def _sample_leaves(count: int, rng: np.random.Generator) -> FloatArray:
    """Sample (count, 2 * corners) polygons, largest first, that share one shape distribution."""
    corners = rng.choice([3, 4, 5, 7, 16, 16])
    radii = np.sort(np.minimum(rng.uniform(3, 14) / rng.uniform(0.01, 1, count) ** 0.7, _SIDE / 2))[::-1, None]
    ring = np.exp(2j * np.pi * np.arange(corners) / corners) * rng.normal(1, rng.uniform(0, 0.3), (count, corners))
    stretch = 2 ** rng.uniform(0, rng.uniform(0, 2), (count, 1))
    rotations = np.exp(1j * rng.normal(0, rng.choice([0.2, 3]), (count, 1)))
    centres = rng.uniform(0, _SIDE, (count, 2)).view(complex)
    return (centres + radii * rotations * (ring.real * stretch + 1j * ring.imag / stretch)).view(float)


@kernel
def _draw_layers(
    images: ByteArray,
    target_mask: BoolArray,
    canvases: ByteArray,
    canvas_indices: IntArray,
    boxes: IntArray,
    views: FloatArray,
) -> None:
    px = images.shape[1]
    for n, layer in np.ndindex(*canvas_indices.shape):
        canvas, (left, top, right, bottom) = canvases[canvas_indices[n, layer]], boxes[n, layer]
        ux, vx, uy, vy, u0, v0, perspective, gain = views[n, layer]
        for y in range(top, bottom):
            far = (1 + perspective / 4) / (px + perspective * (y - top))
            for x in range(left, right):
                if target_mask[n, y, x]:
                    continue
                u = u0 + (ux * (x - px / 2) + uy * (y - bottom)) * far
                v = v0 + (vx * (x - px / 2) + vy * (y - bottom)) * far
                i, j = int(np.floor(u)), int(np.floor(v))
                a, b = u - i, v - j
                i, j, k, m = i & (_SIDE - 1), j & (_SIDE - 1), (i + 1) & (_SIDE - 1), (j + 1) & (_SIDE - 1)
                for c in range(3):
                    upper = (1 - a) * canvas[j, i, c] + a * canvas[j, k, c]
                    lower = (1 - a) * canvas[m, i, c] + a * canvas[m, k, c]
                    images[n, y, x, c] = min(int(gain * (upper + b * (lower - upper))), 255)
