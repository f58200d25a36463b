"""`skysweep vehicle`."""

from pathlib import Path

import click

from ....core.errors import SkysweepError
from ...progress import ProgressBar
from ..output import Result, add_json_option

_LOG = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def command() -> None:
    """Fit a vehicle model to flight logs.

    Example: skysweep vehicle fit flight.ulg --mass 1.4 --output quad.yaml
    """


@command.command("fit")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=_LOG)
@click.option("--output", type=Path, required=True, help="The vehicle file to write. The plot goes beside it, as .png.")
@click.option("--mass", "mass_kg", type=click.FloatRange(0.001, 10_000), help="The take-off mass in kg.")
@click.option("--base", help="A preset or vehicle file, for the rotors and for what the logs cannot identify.")
@click.option("--holdout", "held_out_logs", type=_LOG, multiple=True, help="Score on this log, and not on LOG's end.")
@click.option("--force", is_flag=True, help="Overwrite the vehicle file and its plot.")
@add_json_option
def run_fit(
    logs: tuple[Path, ...],
    output: Path,
    mass_kg: float | None,
    base: str | None,
    held_out_logs: tuple[Path, ...],
    force: bool,
) -> Result:
    """Fit the airframe to motor commands and the controller to setpoints. LOG is a PX4, ArduPilot or CSV log.

    Example: skysweep vehicle fit flight.ulg --mass 1.4 --output quad.yaml
    """
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise SkysweepError(f"--output {output}: expected a name that ends in .yaml")
    plot = output.with_suffix(".png")
    if not force and (existing := [path for path in (output, plot) if path.exists()]):
        raise SkysweepError(f"{existing[0]}: exists already; choose another --output, or add --force")
    with ProgressBar("Fitting", total=4) as bar:
        from ....agents.identification import fit_report
        from ....agents.identification.vehicle_fit import fit_vehicle
        from ....envs.config.vehicle_config import load_vehicle

        fit = fit_vehicle(logs, held_out_logs, load_vehicle(base) if base else None, mass_kg, bar.advance)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(fit_report.format_yaml(fit), encoding="utf-8")
    fit_report.draw_fit(fit, plot)
    summary = fit_report.summarise_fit(fit)
    text = (
        f"{fit_report.format_summary(summary)}\nWrote {output} and {plot}. Train on it with scenario.vehicle={output}"
    )
    return Result({"output": str(output), "plot": str(plot)} | summary, text)
