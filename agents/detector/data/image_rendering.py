"""Renders an epoch's training frames on the embedded simulator, with randomised cameras and backgrounds."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ....envs.config.scene_config import CameraMountConfig
from ....envs.geometry.primitives import COLOUR
from ....envs.layouts.layout_builder import target_at
from ..settings import DetectorSettings
from .augmentation import BackgroundAugmenter
from .collection import FrameCollector, LabelledImageBatch, Split
from .scene_generator import SceneDistribution

_CHUNK_FRAMES = 1000  # each chunk has its own seed, so the result is independent of the process count
_FRAMES_PER_CANVAS = 40


def render_epoch(
    config: DetectorSettings, epoch: int, send_heartbeat: Callable[[], None]
) -> Iterator[LabelledImageBatch]:
    """Yield the chunks of `epoch`, rendered in `compute.threads` processes because scene generation holds the GIL."""
    counts = [min(_CHUNK_FRAMES, config.data.frames - first) for first in range(0, config.data.frames, _CHUNK_FRAMES)]
    workers = min(config.compute.threads, len(counts))
    worker_heartbeat = send_heartbeat if workers == 1 else lambda: None
    for part in Parallel(workers, return_as="generator", max_nbytes=None)(
        delayed(_render_chunk)(config, [Split.TRAIN, config.seed, epoch, index], count, worker_heartbeat)
        for index, count in enumerate(counts)
    ):
        send_heartbeat()
        yield part


def _render_chunk(
    config: DetectorSettings, seed: list[int], count: int, send_heartbeat: Callable[[], None]
) -> LabelledImageBatch:
    rng, clutter_fraction = np.random.default_rng(seed), config.data.clutter
    colour = target_at(config.scenario, np.zeros(3))[COLOUR : COLOUR + 3]
    clutter = BackgroundAugmenter(colour, rng, 1 + int(count * clutter_fraction) // _FRAMES_PER_CANVAS)
    others = _list_camera_variants(config.scenario.uavs.camera)
    cameras = [(config.scenario, False, 1 - config.data.other_cameras)]
    for changes, turns in others:
        scenario = config.scenario.changed({f"uavs.camera.{key}": value for key, value in changes.items()})
        cameras.append((scenario, turns, config.data.other_cameras / len(others)))
    streams, probabilities = list[Iterator[LabelledImageBatch]](), []
    for scenario, turns, probability in cameras:
        for augmenter, part in ((None, 1 - clutter_fraction), (clutter, clutter_fraction)):
            collector = FrameCollector(scenario, config.px, None, send_heartbeat, turns, augmenter)
            streams.append(collector.iter_batches([*seed, len(streams) + 1], SceneDistribution.VARIED))
            probabilities.append(probability * part)
    return LabelledImageBatch.take(
        (next(streams[rng.choice(len(streams), p=probabilities)]) for _ in itertools.count()), count
    )


def _list_camera_variants(camera: CameraMountConfig) -> list[tuple[dict[str, Any], bool]]:
    """Return each variant's camera overrides, and whether its heading is random."""
    pitched = [({"pitch_deg": pitch}, True) for pitch in (0, -20, -35, -90)]
    return [({"stabilised": not camera.stabilised}, False), *pitched]
