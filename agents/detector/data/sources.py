"""The image sources of a detector trial: a simulator or a data set."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

from ....core.errors import SkysweepError
from ....envs.simulators.factory import get_simulator_factory
from ...trial import Surroundings
from ..settings import DetectorSettings
from .collection import FrameCollector, LabelledImageBatch, Split
from .image_rendering import render_epoch
from .scene_generator import SceneDistribution


class Source(Protocol):
    def count_resident_frames(self) -> int:
        """Return the number of frames that training keeps in memory."""

    def training(self, epoch: int) -> LabelledImageBatch: ...

    def get_evaluation_batches(
        self, split: Split, distribution: SceneDistribution = SceneDistribution.VARIED
    ) -> tuple[Iterator[LabelledImageBatch], int]:
        """Return the batches of a held-out `split`, and the number of frames to read from them."""

    def close(self) -> None: ...


def open_source(config: DetectorSettings, surroundings: Surroundings, trains: bool = True) -> Source:
    """Validate and return the source. It reads images or connects only when frames are requested."""
    if name := config.data.dataset:
        from .dataset import DataSet  # which loads torch

        # A sweep's copy of a lone YAML file has no images beside it.
        path = Path(name) if Path(name).is_file() else surroundings.inputs[name]
        return DataSet(path, config.px, config.data.target_class, trains, surroundings.alive)
    if config.scenario.target is None:
        raise SkysweepError(f"scenario: {config.scenario.name} has no target to detect; add one, or give data.dataset")
    return SimulatorImageSource(config, surroundings)


class SimulatorImageSource:
    def __init__(self, config: DetectorSettings, surroundings: Surroundings) -> None:
        self._config, self._embedded = config, config.simulator == "embedded"
        simulators = get_simulator_factory(
            config.simulator,
            airsim=config.airsim,
            options=config.simulator_options,
            pool_factory=surroundings.simulators,
        )
        self._simulators, self._send_heartbeat = None if self._embedded else simulators, surroundings.alive
        self._fresh = self._embedded if config.data.fresh is None else config.data.fresh
        self._collected_epoch: int | None = None

    @cached_property
    def _collector(self) -> FrameCollector:
        return FrameCollector(self._config.scenario, self._config.px, self._simulators, self._send_heartbeat)

    @cached_property
    def _frames(self) -> LabelledImageBatch:
        return LabelledImageBatch.allocate(self._config.data.frames, self._config.px)

    def count_resident_frames(self) -> int:
        return self._config.data.frames + self._config.data.validation_frames

    def training(self, epoch: int) -> LabelledImageBatch:
        if (source_epoch := epoch if self._fresh else 0) != self._collected_epoch:
            self._frames.fill_from(self._iter_training_batches(source_epoch))
            self._collected_epoch = source_epoch
        return self._frames

    def _iter_training_batches(self, epoch: int) -> Iterator[LabelledImageBatch]:
        if not self._embedded:
            return self._collector.iter_batches([Split.TRAIN, self._config.seed, epoch, 1], SceneDistribution.VARIED)
        return render_epoch(self._config, epoch, self._send_heartbeat)

    def get_evaluation_batches(
        self, split: Split, distribution: SceneDistribution = SceneDistribution.VARIED
    ) -> tuple[Iterator[LabelledImageBatch], int]:
        data = self._config.data
        count = data.validation_frames if split is Split.VALIDATION else data.test_frames
        return self._collector.iter_batches([split, self._config.seed], distribution), count

    def close(self) -> None:
        if "_collector" in vars(self):
            self._collector.close()
