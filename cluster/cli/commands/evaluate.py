"""`skysweep evaluate`."""

import re
from pathlib import Path
from typing import Any

import click

from ....core.errors import SkysweepError
from ...api.evaluation_options import MAX_EPISODES
from ..output import Result, add_json_option, trust_code_option

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_SUFFIXES = {"video": (".gif",), "plot": (".png", ".jpg", ".jpeg", ".svg", ".pdf"), "replay": (".html", ".htm")}


def _parse_seed(text: str) -> int | str:
    if text != "run" and not (text.isdecimal() and int(text) < 2**31):
        raise ValueError(f"expected an integer from 0 to {2**31 - 1} or `run`, got {text!r}")
    return text if text == "run" else int(text)


def _parse_episode_labels(labels: tuple[str, ...], seed: int | str | None) -> tuple[list[int], int | str | None]:
    """Return the episodes' indices and the seed, which a label such as `run:12` sets to `run`."""
    if invalid := [label for label in labels if not re.fullmatch(r"(run:)?\d+", label)]:
        raise SkysweepError(f"--film: expected an index such as 12 or run:12, got {invalid[0]!r}")
    has_prefix = [label.startswith("run:") for label in labels]
    if any(has_prefix) and seed != "run" and not (all(has_prefix) and seed is None):
        raise SkysweepError(f"--film: expected `run:` on every episode and no numeric --seed, got {', '.join(labels)}")
    return [int(label.removeprefix("run:")) for label in labels], "run" if any(has_prefix) else seed


@click.command("evaluate")
@click.argument("run")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--scenario", help="A path or a shipped name. By default, the one it was trained on.")
@click.option("--episodes", type=click.IntRange(1, MAX_EPISODES), help="How many to run.  [default: 200]")
@click.option(
    "--seed",
    type=_parse_seed,
    metavar="N|run",
    help="Seeds the episodes; `run` repeats the run's final evaluation.  [default: 0]",
)
@click.option("--detector", help="yolo, calibrated, truth or module:name. By default, the run's evaluation.detector.")
@click.option("--simulator", help="embedded, airsim, mujoco, ardupilot or module:name. By default, the run's.")
@click.option("--trajectories", type=_FILE, help="Write every position, attitude and action to this CSV file.")
@click.option("--layouts", type=_FILE, help="Write each episode's solids and targets to this JSON Lines file.")
@click.option("--video", type=_FILE, help="Render a success and the first three failures to this GIF file.")
@click.option("--replay", type=_FILE, help="Write a 3D replay of the same episodes to this HTML file.")
@click.option(
    "--film",
    "episode_labels",
    metavar="EPISODE",
    multiple=True,
    help="Show this episode in the video and the replay: 12, or run:12 as a run's own plot labels it.",
)
@click.option("--plot", type=_FILE, help="Plot the trajectories and failure positions in this PNG file.")
@click.option("--against", metavar="RUN", help="Evaluate this run on the same episodes, and compare.")
@click.option(
    "--opponent", metavar="GROUP=RUN", multiple=True, help="Fly that group with another run, or with script:NAME."
)
@click.option("--drift", type=click.FloatRange(0, 100), multiple=True, help="Also run with this drift spread (m/s).")
@click.option(
    "--dropout", type=click.FloatRange(0, 1), multiple=True, help="Also run with this fraction of boxes missed."
)
@click.option("--lose", metavar="UAV[@STEP]", multiple=True, help="Also run with this UAV removed from that step on.")
@click.option(
    "--without", metavar="SENSOR", multiple=True, help="Also run with this input zeroed, or without `marker`."
)
@click.option("--robustness", is_flag=True, help="Also run with changed visual appearance, and print one table.")
@click.option("--ray/--no-ray", default=None, help="Distribute episodes over Ray. On when RAY_ADDRESS is set.")
@trust_code_option
@add_json_option
def command(run: str, overrides: tuple[str, ...], episode_labels: tuple[str, ...], **options: Any) -> Result:
    """Evaluate a trained team on unseen episodes. RUN is a run's id or name, or its model directory.

    Example: skysweep evaluate quick --episodes 1000 --drift 1 --dropout 0.5 --lose uav_1@10
    """
    output_paths = {name: options.pop(name) for name in ("trajectories", "layouts", "video", "plot", "replay")}
    for name, path in output_paths.items():
        if path and not path.parent.is_dir():
            raise SkysweepError(f"{path}: the directory {path.parent} does not exist; create it first")
        if path and name in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[name]:
            raise SkysweepError(f"--{name}: expected a {' or '.join(_SUFFIXES[name])} file, got {path}")
    indices, options["seed"] = _parse_episode_labels(episode_labels, options["seed"])
    if indices and not (output_paths["video"] or output_paths["replay"]):
        raise SkysweepError(f"--film {episode_labels[0]}: expected --video or --replay too")
    from ...api.evaluation import evaluate

    needs_trajectories = any(path for name, path in output_paths.items() if name != "layouts")
    scores = evaluate(run, overrides, record=indices or needs_trajectories, **options)
    if output_paths["trajectories"]:
        scores.write_trajectories(output_paths["trajectories"])
    if output_paths["layouts"]:
        scores.write_layouts(output_paths["layouts"])
    if output_paths["plot"]:
        scores.plot(output_paths["plot"])
    if output_paths["video"]:
        scores.film(output_paths["video"], indices)
    if output_paths["replay"]:
        scores.replay(output_paths["replay"], indices)
    return Result(scores.report, str(scores))
