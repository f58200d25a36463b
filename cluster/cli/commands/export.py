"""`skysweep export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ....core.errors import SkysweepError
from ....core.user_code.snapshot import use_stored_code
from ...progress import ProgressBar
from ..output import Result, add_json_option, trust_code_option

if TYPE_CHECKING:
    from ....agents.config.ppo import FfPpoConfig

SHIPPED = "shipped"


@click.command()
@click.argument("run")
@click.option("--out", type=Path, default="bundles", show_default=True, help="A new or empty directory.")
@click.option(
    "--detector-weights",
    help=f"A `detector train` run, a file of Ultralytics weights, or `{SHIPPED}`. By default, the run's own.",
)
@click.option(
    "--city", metavar="FILE", help="The GeoJSON file whose map a `city` bundle carries. By default, the run's."
)
@trust_code_option
@add_json_option
def command(run: str, out: Path, detector_weights: str | None, city: str | None) -> Result:
    """Write one ONNX bundle per UAV: its policy, sensors, action and limits, and a detector if it needs one.

    RUN is a run's id or name, or a model directory. Each policy is checked against torch before it is kept.

    Example: skysweep export my-run --out bundles
    """
    from ...tracking.runs import resolve_input

    model = resolve_input(run)
    use_stored_code(model)
    warnings: list[str] = []
    with ProgressBar("Exporting") as bar:
        from ....agents.deploy.export import describe_bundles, export_team
        from ....agents.policies.team import Team

        team = Team.load(model)
        if city:
            team.config = team.config.changed({"scenario.city": city}, "--city")
        described = describe_bundles(team)
        bundle, needs_box = described[0][1], any(bundle.needs_box for _, bundle in described)
        if detector_weights and not needs_box:
            raise SkysweepError("--detector-weights: this policy uses no box, so its bundle has no detector; drop it")
        detector = _choose_detector(team.config, model, detector_weights) if needs_box else None
        bar.show(0, sum(group.count for group, _ in described))
        errors = export_team(team, detector, out.expanduser(), bar.advance, warnings.append)
    bundles, error = [str(directory) for directory in errors], max(errors.values())
    detector_source: str | None = "the run's own" if detector == model else detector_weights or SHIPPED
    detector_source = detector_source if needs_box else None
    lines = [*bundles, f"Detector: {detector_source or 'none needed'}. Actions lie within {error:.1e} of torch's."]
    warnings += [f"the group {group.name} is a script, so it has no bundles" for group in team.groups if group.script]
    if simulated := [name for _, bundle in described for name in bundle.simulated_sensors]:
        warnings.append(f"a vehicle has no source for `{simulated[0]}`, so `skysweep fly` rejects bundles with it")
    else:
        lines.append(f"To fly one: skysweep fly {bundles[0]}{' --goal NORTH,EAST,ALTITUDE' * bundle.needs_goal}")
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)
    data = {"bundles": bundles, "detector": detector_source, "max_action_error": error, "warnings": warnings}
    return Result(data, "\n".join(lines))


def _choose_detector(config: FfPpoConfig, model: Path, requested: str | None) -> Path | None:
    """Return the weights' path for `write_detector`, or None for the shipped detector."""
    from ....agents.detector.choice import check_target_visible
    from ....agents.policies.team import DETECTOR
    from ...tracking.runs import resolve_input

    if requested is None and ":" in config.evaluation.detector:
        raise SkysweepError(
            f"the run's detector, {config.evaluation.detector}, is Python code, which a bundle cannot hold; choose a "
            f"YOLO with --detector-weights (a `detector train` run, a .pt file or `{SHIPPED}`)"
        )
    if requested is None and (model / DETECTOR).is_dir():
        return model
    weights = None if requested in (None, SHIPPED) else resolve_input(requested)
    check_target_visible(config.scenario, weights)
    return weights
