"""Scoring a stored detector."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from ...trial import Summary, Surroundings
from ..data.collection import LabelledImageBatch, Split
from ..data.scene_generator import SceneDistribution
from ..data.sources import open_source
from ..inference.detection_metrics import DetectionResults
from ..runtime import OnnxYolo
from ..settings import DetectorSettings
from .prediction_plots import draw_predictions

_PLOT_FRAME_COUNT = 384  # frames, so that those drawn come from many scenes


def evaluate_detector(
    yolo: OnnxYolo,
    config: DetectorSettings,
    surroundings: Surroundings,
    distribution: SceneDistribution = SceneDistribution.VARIED,
    plot_path: Path | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> DetectionResults:
    """Run `yolo` on the test split of `config`, which is disjoint from all training frames."""
    with closing(open_source(config.model_copy(update={"px": yolo.px}), surroundings, trains=False)) as source:
        batches, count = source.get_evaluation_batches(Split.TEST, distribution)
        if plot_path:
            pool = LabelledImageBatch.take(batches, min(count, _PLOT_FRAME_COUNT))
            draw_predictions(yolo, pool, plot_path)
            batches, _ = source.get_evaluation_batches(Split.TEST, distribution)
        return DetectionResults.of(yolo.predict, yolo.confidence, _report_progress(batches, count, on_progress), count)


def summarise_results(results: DetectionResults) -> Summary:
    return Summary(add_metric_prefix("eval", results.compute_rates()), {"evaluation": results.report()})


def add_metric_prefix(prefix: str, values: dict[str, float]) -> dict[str, float]:
    """Return the finite `values`, with `prefix` added to their names."""
    return {f"{prefix}/{name}": value for name, value in values.items() if math.isfinite(value)}


def _report_progress(
    batches: Iterator[LabelledImageBatch], total: int, on_progress: Callable[[int, int], None]
) -> Iterator[LabelledImageBatch]:
    done = 0
    for batch in batches:
        on_progress(min(done := done + len(batch), total), total)
        yield batch
