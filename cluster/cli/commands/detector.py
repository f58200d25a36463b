"""`skysweep detector`."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ....core.errors import SkysweepError
from ...progress import ProgressBar
from ..output import Result, add_json_option
from .train import split_arguments, train_single_trial

_RATES = {
    "map50": "mAP50 within 30 m: {:.3f}",
    "map50_95": "mAP50-95 within 30 m: {:.3f}",
    "map50_any_range": "mAP50 at any range: {:.3f}",
    "recall": "Targets found within 30 m: {:.1%}",
    "false_box_rate": "Frames with a false box: {:.2%}",
    "decoy_false_box_rate": "Of frames with a decoy: {:.2%}",
}


@click.group()
def command() -> None:
    """Train and score the YOLO detector.

    Example: skysweep detector evaluate --scenario three-gaps
    """


@command.command()
@click.argument("arguments", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
@click.option("--name", help="The run's name. The same name again resumes it.")
@add_json_option
def train(arguments: tuple[str, ...], name: str | None) -> Result:
    """Collect labelled frames, or read your data set, and train a YOLO. CONFIG is `detector` by default.

    Example: skysweep detector train detector-retarget scenario=my-mission.yaml
    """
    config, overrides = split_arguments(arguments, "detector")
    _load_detector_config(config, overrides)
    result = train_single_trial(config, overrides, name)
    if "evaluation" not in result.data:
        return result
    use = f"To fly with it: skysweep train detector_weights={result.data['name']}"
    return Result(result.data, "\n".join([result.text, *_format_rates(result.data["evaluation"]), use]))


@command.command()
@click.argument("arguments", nargs=-1, metavar="[WEIGHTS] [KEY=VALUE]...")
@click.option("--scenario", help="A path or a shipped name.  [default: the one that the weights were trained for]")
@click.option("--frames", type=click.IntRange(16, 10_000_000), default=10_000, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True)
@click.option(
    "--scenes",
    type=click.Choice(["varied", "mission", "route"]),
    default="varied",
    show_default=True,
    help="With other decoys, buildings and light; the scenario's own; or its own, seen on the way to the target.",
)
@click.option("--dataset", type=click.Path(exists=True), help="Score on this YOLO-format data set instead.")
@click.option(
    "--picture", "plot_path", type=click.Path(dir_okay=False, path_type=Path), help="Draw sample predictions to a .png."
)
@add_json_option
def evaluate(
    arguments: tuple[str, ...],
    scenario: str | None,
    frames: int,
    seed: int,
    scenes: str,
    dataset: str | None,
    plot_path: Path | None,
) -> Result:
    """Score a detector on unseen scenes. WEIGHTS is a run, a directory or a .pt file; by default the shipped ones.

    KEY=VALUE are the keys of `detector train`, such as simulator=airsim.

    Example: skysweep detector evaluate --frames 5000 --picture predictions.png
    """
    from ....agents.detector.choice import load_yolo, resolve_detector_directory
    from ....agents.detector.data.scene_generator import SceneDistribution
    from ....agents.detector.manifest import DetectorManifest
    from ....agents.detector.training.final_evaluation import evaluate_detector
    from ....agents.trial import Surroundings
    from ...tracking.runs import resolve_input

    if plot_path and plot_path.suffix.lower() != ".png":
        raise SkysweepError(f"--picture: expected a .png path, got {plot_path}")
    name, overrides = split_arguments(arguments, "shipped")
    weights = None if name == "shipped" else resolve_input(name)
    scene = scenario or DetectorManifest.read(resolve_detector_directory(weights)).scenario
    options = {"scenario": scene, "seed": seed, "data.test_frames": frames, "data.dataset": dataset}
    given = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in options.items() if value]
    config = _load_detector_config("detector", [*given, *overrides])
    surroundings = Surroundings(Path(), inputs={name: resolve_input(name) for name in config.inputs()})
    yolo = load_yolo(weights, config.compute.threads)
    with ProgressBar("Scoring") as bar:
        report = evaluate_detector(
            yolo, config, surroundings, SceneDistribution[scenes.upper()], plot_path, bar.show
        ).report()
    source = config.data.dataset or f"{scenes} scenes of {config.scenario.name}"
    heading = f"{name} at {yolo.px} px, on {report['frames']:,} frames from {source}"
    return Result(report | {"weights": name, "source": source}, "\n".join([heading, *_format_rates(report)]))


def _load_detector_config(name: str, overrides: Sequence[str]) -> Any:
    from ...config import load_config

    experiment = load_config(name, overrides)
    if experiment.kind != "detector":
        raise SkysweepError(f"{name}: expected kind detector, got {experiment.kind}; use `skysweep train`")
    return experiment.trial


def _format_rates(report: dict[str, Any]) -> list[str]:
    known = {key: value for key, value in report.items() if key in _RATES and value is not None}
    return [f"  {_RATES[key].format(value)}" for key, value in known.items() if math.isfinite(value)]
