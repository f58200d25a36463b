"""`skysweep scenario`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ....core.errors import SkysweepError
from ....envs.scene.scenario import SHIPPED_SCENARIOS, Scenario
from ...api.scenario_loading import load_task_config
from ...progress import ProgressBar
from ..output import Result, add_json_option, trust_code_option
from .referee import referee

if TYPE_CHECKING:
    from ....envs.validation.reachability import ReachabilityResult

_SHIPPED = click.Choice(sorted(path.stem for path in SHIPPED_SCENARIOS.glob("*.yaml")))
_episodes_option = click.option(
    "--episodes", type=click.IntRange(1, 10_000), default=50, show_default=True, help="Layouts to check for routes."
)


@click.group()
def command() -> None:
    """Start, check, draw and referee scenarios. SCENARIO is a scenario, a config or a run, by path or name.

    Example: skysweep scenario show three-gaps
    """


@command.command()
@click.argument("path", type=Path)
@click.option("--like", type=_SHIPPED, default="open-field", show_default=True, help="The scenario to copy.")
@add_json_option
def new(path: Path, like: str) -> Result:
    """Start a scenario file as a copy of a shipped one, with the schemas for editors beside it.

    Example: skysweep scenario new mission.yaml
    """
    from ...api.json_schemas import write_schemas

    source = SHIPPED_SCENARIOS / f"{like}.yaml"
    if path.exists():
        raise SkysweepError(f"{path}: exists already; choose another name")
    schema = write_schemas(path.parent)[0]
    lines = [line for line in source.read_text().splitlines() if not line.startswith(("name:", "# yaml-language"))]
    path.write_text("\n".join([f"# yaml-language-server: $schema={schema.name}", *lines, ""]))
    return Result({"path": str(path)}, f"Wrote {path}. Edit it, then run: skysweep scenario check {path}")


@command.command()
@click.argument("name", metavar="SCENARIO")
@_episodes_option
@trust_code_option
@add_json_option
def check(name: str, episodes: int) -> Result:
    """Check the file, your own terms, and that every UAV has a route to its goal. Exits with 1 if not.

    Example: skysweep scenario check mission.yaml
    """
    task_config = load_task_config(name)
    from ....envs.validation.trial_steps import check_custom_components

    check_custom_components(task_config)
    scenario = task_config.scenario
    result = _check_routes(scenario, episodes)
    data, text = _format_result(scenario, result)
    if result.cause:
        click.echo(f"error: {name}: is infeasible; `skysweep scenario show` plots where it fails", err=True)
    return Result(data, text, exit_code=int(result.cause is not None))


@command.command()
@click.argument("name", metavar="SCENARIO")
@click.option("--out", type=Path, help="A .png, .svg or .pdf file. By default SCENARIO.png, in the working directory.")
@click.option("--seed", type=click.IntRange(0), help="The episode to draw.  [default: one without a route, or else 0]")
@_episodes_option
@trust_code_option
@add_json_option
def show(name: str, out: Path | None, seed: int | None, episodes: int) -> Result:
    """Draw one episode: the map, a route for each UAV, and camera views. Also says whether routes always exist.

    Example: skysweep scenario show mission.yaml --out mission.png
    """
    scenario, out = load_task_config(name).scenario, out or Path(f"{Path(name).stem}.png")
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SkysweepError(f"--out: expected a .png, .svg or .pdf file, got {out}")
    from ....envs.layouts.layout import draw_layout
    from ....envs.validation.reachability import find_routes
    from ....envs.visualization.scenario_preview import draw_preview

    result = _check_routes(scenario, episodes)
    data, text = _format_result(scenario, result)
    layout = result.layout if seed is None else draw_layout(scenario, seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    draw_preview(scenario, layout, find_routes(scenario, layout), out)
    return Result(data | {"picture": str(out)}, f"{text}\nWrote {out}")


@command.command()
@click.option("--out", type=Path, default=".", help="The output directory. By default, the working directory.")
@add_json_option
def schema(out: Path) -> Result:
    """Write the JSON Schemas of scenarios and configs, with which editors complete and check keys.

    Example: skysweep scenario schema --out schemas
    """
    from ...api.json_schemas import write_schemas

    paths = [str(path) for path in write_schemas(out)]
    return Result({"schemas": paths}, "\n".join(paths))


command.add_command(referee)


def _check_routes(scenario: Scenario, episodes: int) -> ReachabilityResult:
    with ProgressBar("Checking routes") as bar:
        from ....envs.validation.reachability import check_routes

        return check_routes(scenario, episodes, lambda total: bar.advance(total=total))


def _format_result(scenario: Scenario, result: ReachabilityResult) -> tuple[dict[str, object], str]:
    from ....envs.validation.trivial_solutions import iter_warnings

    counts = {
        "uavs": len(scenario.uav_names),
        "no_fly_zones": len(scenario.no_fly_zones),
        "obstacles": len(scenario.obstacles) + sum(group.count for group in scenario.scatter),
    }
    warnings = [] if result.cause else list(iter_warnings(scenario))
    routes = {"route_exists": result.cause is None, "episodes": result.episodes, "cause": result.cause}
    summary = f"Every UAV has a route in all {result.episodes} episodes checked."
    summary = summary if result.episodes else "The mission has no goals, so routes were not checked."
    summary = "\n".join(
        [f"No route: {result.cause}" if result.cause else summary, *(f"warning: {w}" for w in warnings)]
    )
    text = f"{scenario.name} ({', '.join(f'{key}: {count}' for key, count in counts.items())})\n{summary}"
    return {"name": scenario.name, **counts, **routes, "warnings": warnings}, text
