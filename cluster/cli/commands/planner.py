"""`skysweep planner`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ....core.errors import SkysweepError
from ...progress import ProgressBar
from ..output import Result, add_json_option, make_numbers_option
from .ros import planner_ros
from .train import split_arguments, train_single_trial

if TYPE_CHECKING:
    from ....agents.planner.evaluation.benchmark import PlannerBenchmark
    from ....agents.planner.maps.map_frame import GridMap, Units
    from ....agents.planner.routes import RouteResult
    from ....agents.planner.vin.weights import Weights
    from ....envs.maps.footprints import LoadReport
    from ....envs.maps.grid import Route

METHODS = ("fisheye", "fisheye-paper", "multilayer", "vin", "astar")
Point = tuple[float, float]
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
_INFEASIBLE_MESSAGES = {
    "unreachable": "The goal is unreachable: no free path joins it to the start.",
    "blocked_start": "The start is blocked.",
    "blocked_goal": "The goal is blocked.",
}


@click.group()
def command() -> None:
    """Train and fly the wide-area planner.

    Example: skysweep planner fly town --flights 10
    """


@command.command()
@click.argument("arguments", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
@click.option("--name", help="The run's name. The same name again resumes it.")
@add_json_option
def train(arguments: tuple[str, ...], name: str | None) -> Result:
    """Train the network, then fly unseen maps. CONFIG is `planner` (the default), `planner-paper`, `dqn` or a path.

    Example: skysweep planner train seed=1 stop.epochs=10
    """
    from ...config import load_config

    config, overrides = split_arguments(arguments, "planner")
    if (kind := load_config(config, overrides).kind) not in ("planner", "dqn"):
        raise SkysweepError(f"{config}: expected kind planner or dqn, got {kind}; use `skysweep train`")
    return train_single_trial(config, overrides, name)


@command.command()
@click.argument("map_name", metavar="MAP")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--scen", type=click.Path(path_type=Path), help="A Moving AI file of routes.")
@make_numbers_option("--start", "X,Y", help="A cell: the column and the row, from the top left.")
@make_numbers_option("--goal", "X,Y", help="The goal, in the format of --start.")
@click.option(
    "--metres", is_flag=True, help="Take --start and --goal in metres: a ROS map's X,Y or a city's NORTH,EAST."
)
@click.option("--degrees", is_flag=True, help="Take --start and --goal in a city as LONGITUDE,LATITUDE.")
@click.option("--allow-unknown", is_flag=True, help="Fly over ground that a ROS map marks as unknown.")
@click.option("--method", type=click.Choice(METHODS), default=METHODS[0], show_default=True)
@click.option(
    "--weights", metavar="RUN|random", help="A `planner train` run or its model directory.  [default: shipped]"
)
@click.option("--flights", type=click.IntRange(1, 10_000), help="Number of routes in a scene or a city.  [default: 1]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the first flight and of random weights.")
@click.option(
    "--workers", type=click.IntRange(1), help="Ray workers; 1 for none. By default, used if the work is long."
)
@click.option("--paths", type=_OUTPUT, help="Write one JSON line per route.")
@click.option("--picture", "plot_path", type=_OUTPUT, help="Draw the first route that failed, or else the longest.")
@add_json_option
def fly(map_name: str, workers: int | None, paths: Path | None, plot_path: Path | None, **options: Any) -> Result:
    """Fly routes across MAP: a Moving AI .map, a ROS map_server .yaml, an image, building footprints or a scene.

    Files are flown on the grid with the map known. Given no --start and --goal, a city's are drawn from the seed. The
    paper's scenes (buildings, hills, walls, town) are flown with inertia and a lidar, and take settings such as
    prior_map=true, surprises=3 and simulator=airsim.

    \b
    Example: skysweep planner fly city.map --start 10,20 --goal 400,380 --picture route.png
    Example: skysweep planner fly helsinki.geojson --degrees --start 24.9430,60.1698 --goal 24.9398,60.1752
    Example: skysweep planner fly walls --flights 20 --method multilayer prior_map=true
    """
    from ....agents.planner.routes import summarise_routes
    from ...ray.planner_evaluation import run_benchmark

    _check_output_paths(paths, plot_path, [Path(map_name), options["scen"]])
    (benchmark, report), results = _build_benchmark(map_name, **options), []
    with ProgressBar("Flying", len(benchmark)) as bar:
        for result in run_benchmark(benchmark, workers):
            results.append(result)
            bar.advance()
    data: dict[str, Any] = {"map": map_name, "method": benchmark.settings.name} | summarise_routes(results)
    if benchmark.cell_m and data["reached"]:
        data["median_length_m"] = data["median_length"] * benchmark.cell_m
    if report:
        data["buildings"] = asdict(report)
    if paths:
        with paths.open("w") as file:
            file.writelines(map(_format_path_line, results))
    if plot_path:
        failed = [index for index, result in enumerate(results) if not result.reached and result.decisions]
        index = failed[0] if failed else max(range(len(results)), key=lambda index: results[index].length)
        benchmark.plot_route(
            index, results[index], f"{Path(map_name).name}, {data['method']}, route {index + 1}", plot_path
        )
    hint = f"Picture: {plot_path}" if plot_path else "To draw a route, add --picture route.png"
    return Result(data, "\n".join([*_format_summary(data, results), hint]))


command.add_command(planner_ros)


def _check_output_paths(paths: Path | None, plot_path: Path | None, inputs: list[Path | None]) -> None:
    """Validate the output paths before the benchmark runs, so that no result is lost."""
    used_paths = [path.resolve() for path in inputs if path]
    for output in filter(None, (paths, plot_path)):
        if not output.parent.is_dir():
            raise SkysweepError(f"{output}: parent directory does not exist; create it first")
        if output.resolve() in used_paths:
            raise SkysweepError(f"{output}: would be overwritten, since another argument has the same path")
        used_paths.append(output.resolve())
    if plot_path and plot_path.suffix.lower() not in (".png", ".jpg", ".svg", ".pdf"):
        raise SkysweepError(f"{plot_path}: expected a --picture suffix of .png, .jpg, .svg or .pdf")


def _build_benchmark(
    map_name: str, overrides: tuple[str, ...], method: str, weights: str | None, **options: Any
) -> tuple[PlannerBenchmark, LoadReport | None]:
    """Return the benchmark, and the load report of a city's file."""
    from ....agents.planner.config import FlightSettings, PlannerMethodConfig
    from ....agents.planner.evaluation.benchmark import GridBenchmark, SceneBenchmark
    from ....agents.planner.maps.benchmark_maps import SCENES
    from ....agents.planner.maps.readers import read_map
    from ...config import parse_overrides

    if malformed := next((word for word in overrides if "=" not in word), None):
        raise SkysweepError(f"{malformed}: expected KEY=VALUE; pass a route file after --scen")
    changes, allow_unknown = {"name": method} | parse_overrides(overrides), options.pop("allow_unknown")
    route_options = _RouteOptions(**options)
    seed = route_options.seed
    if map_name in SCENES:
        route, seeds = route_options.get_scene_route(map_name), range(seed, seed + (route_options.flights or 1))
        scene_settings = FlightSettings().changed(changes)
        return SceneBenchmark(map_name, route, seeds, scene_settings, _load_weights(weights, seed)), None
    if not Path(map_name).exists():
        raise SkysweepError(f"{map_name}: no such map; expected a file or one of {', '.join(SCENES)}")
    if any(
        key.split(".")[0] in FlightSettings.model_fields.keys() - PlannerMethodConfig.model_fields for key in changes
    ):
        raise SkysweepError(f"{map_name}: is flown on the grid; a UAV's settings are for {', '.join(SCENES)}")
    settings, grid = PlannerMethodConfig().changed(changes), read_map(Path(map_name), allow_unknown)
    cell_m = grid.frame.cell_m if grid.frame else None
    routes = route_options.get_map_routes(grid)
    benchmark = GridBenchmark(grid.blocked, routes, settings, _load_weights(weights, seed), cell_m)
    return benchmark, grid.city.report if grid.city else None


@dataclass(frozen=True)
class _RouteOptions:
    """The options that say which routes to fly."""

    scen: Path | None
    start: Point | None
    goal: Point | None
    metres: bool
    degrees: bool
    flights: int | None
    seed: int

    def get_scene_route(self, name: str) -> Route:
        from ....agents.planner.maps.benchmark_maps import SCENES
        from ....agents.planner.maps.map_frame import to_integer_cell
        from ....envs.maps.grid import Route

        if self.scen or self.metres or self.degrees:
            raise SkysweepError(f"{name}: --scen, --metres and --degrees do not apply to a scene")
        default_route = SCENES[name][1]
        return Route(
            to_integer_cell(self.start or default_route.start), to_integer_cell(self.goal or default_route.goal)
        )

    def get_map_routes(self, grid: GridMap) -> list[Route]:
        from ....agents.planner.maps.readers import read_routes
        from ....envs.maps.grid import Route

        if self.metres and self.degrees:
            raise SkysweepError("expected --metres or --degrees, got both")
        if grid.city and not (self.scen or self.start or self.goal):
            return grid.draw_routes(self.flights or 1, self.seed)
        if self.flights:
            raise SkysweepError("--flights is for a scene, or for a city with no --start, --goal or --scen")
        if self.start and self.goal and not self.scen:
            units: Units = "metres" if self.metres else "degrees" if self.degrees else "cells"
            return [
                Route(
                    grid.resolve_free_cell("start", self.start, units), grid.resolve_free_cell("goal", self.goal, units)
                )
            ]
        if not self.scen or self.start or self.goal:
            raise SkysweepError("expected either --scen FILE, or both --start X,Y and --goal X,Y")
        if self.metres or self.degrees:
            raise SkysweepError(f"{self.scen}: contains cells; --metres and --degrees are for --start and --goal")
        return read_routes(self.scen, grid.blocked)


def _load_weights(name: str | None, seed: int) -> Weights:
    import numpy as np

    from ....agents.planner.vin.weights import Weights

    if name is None:
        return Weights.load()
    if name == "random":
        return Weights.load().with_random_values(np.random.default_rng(seed))
    from ...tracking.runs import resolve_input

    return Weights.load(resolve_input(name))


def _format_path_line(result: RouteResult) -> str:
    line = {
        "reached": result.reached,
        "cells": result.cells.tolist(),
        "outcome": result.outcome,
        "length": result.length,
    }
    return json.dumps(line if result.flight_s is None else line | {"flight_s": result.flight_s}) + "\n"


def _format_summary(data: dict[str, Any], results: list[RouteResult]) -> list[str]:
    if len(results) == 1 and results[0].outcome in _INFEASIBLE_MESSAGES:
        return [_INFEASIBLE_MESSAGES[results[0].outcome]]
    lines = [f"{data['method']}: reached {data['reached']:,} of {len(results):,} ({data['success_rate']:.1%})"]
    if buildings := data.get("buildings"):
        lines.insert(0, f"Loaded {buildings['loaded']:,} buildings, {buildings['without_height']:,} without a height")
    if failures := [
        f"{count} {name.replace('_', ' ')}" for name, count in data["outcomes"].items() if name != "reached"
    ]:
        lines.append(f"Not reached: {', '.join(failures)}")
    if data["reached"]:
        metres = f" ({data['median_length_m']:,.1f} m)" if "median_length_m" in data else ""
        lines.append(f"Median length: {data['median_length']:,.1f} cells{metres}")
    if data.get("median_length_ratio"):
        lines[-1] += (
            f", {data['median_length_ratio']:.3f} times optimal; {data['within_twice_optimal']:.1%} within twice"
        )
    if "mean_flight_s" in data:
        lines.append(f"Mean flight time: {data['mean_flight_s']:.0f} s")
    cost = f"{data['cpu_ms_per_decision']:.3f} ms of CPU and {data['map_bytes_per_decision']:,.0f} bytes of map"
    return [*lines, f"Per decision: {cost}"]
