"""A detector trial, as a sweep sees it. Importing this loads no heavy library."""

from contextlib import closing
from pathlib import Path

from ...core.errors import SkysweepError
from ..trial import Summary, Surroundings, Trainer
from .settings import DetectorSettings

MAX_IMAGE_BYTES = 16 << 30


class DetectorConfig(DetectorSettings):
    def trainer(self, surroundings: Surroundings) -> Trainer:
        from .training.trainer import DetectorTrainer

        return DetectorTrainer(self, surroundings)

    def bundles(self) -> list[dict[str, float]]:
        return [{"CPU": self.compute.threads} | ({"GPU": self.compute.gpus} if self.compute.gpus else {})]

    def inputs(self) -> list[str]:
        network = self.network if Path(self.network).suffix else None
        return [name for name in (network, self.start_from, self.data.dataset) if name and name != "shipped"]

    def evaluate_again(self, model: Path, surroundings: Surroundings) -> Summary | None:
        from .runtime import OnnxYolo
        from .training.final_evaluation import evaluate_detector, summarise_results

        if self.data.dataset:  # it has no further frames
            return None
        unused = self.model_copy(update={"seed": self.seed + 2**31})
        return summarise_results(evaluate_detector(OnnxYolo(model, self.compute.threads), unused, surroundings))

    def check(self, inputs: dict[str, Path]) -> None:
        from .data.sources import open_source
        from .network import build_initial_model

        with closing(open_source(self, Surroundings(Path(), inputs=inputs))) as source:
            frames = source.count_resident_frames()
        if frames * self.px**2 * 3 > MAX_IMAGE_BYTES:
            raise SkysweepError(
                f"data: {frames:,} frames of {self.px} px exceed the limit of {MAX_IMAGE_BYTES >> 30} GiB; "
                "use fewer, or lower px"
            )
        build_initial_model(self, inputs)
