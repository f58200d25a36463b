import numpy as np
import pytest
from PIL import Image

from skysweep.agents.detector.data.box_formats import get_centres, get_sizes
from skysweep.agents.detector.data.collection import FrameCollector, LabelledImageBatch, Split
from skysweep.agents.detector.data.scene_generator import SceneDistribution


@pytest.fixture(scope="session")
def frames(three_gaps):
    return LabelledImageBatch.take(
        FrameCollector(three_gaps, 128).iter_batches([Split.TEST, 77], SceneDistribution.VARIED), 96
    )


@pytest.fixture
def dataset(tmp_path, frames):
    """A YOLO-format directory whose class 1 is the target, and whose class 0 is boxed in every image."""
    root = tmp_path / "my data"
    for part, rows in (("train", range(32)), ("val", range(32, 96))):
        for kind in ("images", "labels"):
            (root / kind / part).mkdir(parents=True)
        for row in rows:
            Image.fromarray(frames.images[row]).save(root / "images" / part / f"{row:03}.png")
            boxes = [np.hstack([get_centres(box), get_sizes(box)]) for box in frames.labels[row] if box.any()]
            lines = ["0 0.5 0.5 0.9 0.9", *(" ".join(["1", *map(str, box)]) for box in boxes)]
            (root / "labels" / part / f"{row:03}.txt").write_text("\n".join(lines) + "\n")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: {0: tree, 1: target}\n")
    return root
