"""The trained network's weights as NumPy arrays, and their storage format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....core.formats import Format

FORMAT = Format(2)  # format 1 holds four more tensors, which nothing reads
SHIPPED = Path(__file__).parent / "shipped"
INPUT_SCALE = 10.0  # of the obstacle and goal channels
_TENSORS, _MANIFEST = "planner.safetensors", "planner.json"
# Each tensor's shape; a letter stands for a width that is free, but the same wherever it appears.
_SHAPES: dict[str, tuple[int | str, ...]] = {
    "reward": ("r", 2, 9),
    "reward_bias": ("r",),
    "q": ("q", "r", 9),
    "transition": ("q", 9),
    "head": (8, "q"),
}


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, FloatArray]
    iterations: int

    @classmethod
    def load(cls, directory: Path = SHIPPED) -> Weights:
        try:
            manifest = FORMAT.read(directory / _MANIFEST)
            stored = safetensors.numpy.load_file(directory / _TENSORS)
            weights = cls({name: stored[name].astype(np.float32) for name in _SHAPES}, int(manifest["iterations"]))
            weights._check_shapes()
        except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise SkysweepError(
                f"{directory}: contains no planner weights ({error}); expected a `planner train` run"
            ) from None
        return weights

    def _check_shapes(self) -> None:
        """Validate the shapes, since the kernels do no bounds checking."""
        widths: dict[int | str, int] = {}
        for name, shape in _SHAPES.items():
            for width, found in zip(shape, self.tensors[name].shape, strict=True):
                if found != (width if isinstance(width, int) else widths.setdefault(width, found)) or not found:
                    raise ValueError(f"{name}: expected shape {shape}, got {self.tensors[name].shape}")

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _TENSORS).write_bytes(safetensors.numpy.save(self.tensors))
        FORMAT.write(directory / _MANIFEST, {"iterations": self.iterations})

    def with_random_values(self, rng: np.random.Generator) -> Weights:
        """Return weights of the same shapes with random values."""
        tensors = {name: rng.normal(0, 0.1, value.shape).astype(np.float32) for name, value in self.tensors.items()}
        return Weights(tensors, self.iterations)
