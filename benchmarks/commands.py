"""Wall time and peak memory of each command, start-up included, at a usual size and at ten times that."""

import argparse
import json
import runpy
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from measuring import SKYSWEEP, TESTS, TOYS, CommandResult, print_table, run
from PIL import Image

from skysweep.agents.planner.maps.problem_generator import generate_city_grid
from skysweep.envs.scene.scenario import load_scenario

Rows = Iterator[tuple[str, CommandResult, CommandResult | None]]


class Workspace:
    """A temporary project directory with its own `SKYSWEEP_HOME`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        shutil.copy(TOYS / "toy.py", directory)

    def __call__(self, arguments: str, **variables: str) -> CommandResult:
        home = self.directory / "home"
        return run(SKYSWEEP, *arguments.split(), home=home, cwd=self.directory, watch_memory=True, **variables)

    def run_pair(
        self, label: str, arguments: str, usual: object, large: object
    ) -> tuple[str, CommandResult, CommandResult]:
        return label, self(arguments.replace("{}", str(usual))), self(arguments.replace("{}", str(large)))

    def write_scenario(self, name: str, changes: dict[str, object]) -> None:
        (self.directory / f"{name}.json").write_text(load_scenario("three-gaps").changed(changes).model_dump_json())


def measure_start_up(workspace: Workspace) -> Rows:
    shortest, cache = "train quick stop.env_steps=1024 evaluation.episodes=0", str(workspace.directory / "kernels")
    yield "the shortest `train`, compiling, on a new store", workspace(shortest, NUMBA_CACHE_DIR=cache), None
    yield "the shortest `train`, again", workspace(shortest, NUMBA_CACHE_DIR=cache), None
    for arguments in ("--help", "doctor", "sweep smoke"):
        yield f"`{arguments}`", workspace(arguments), None


def measure_teams(workspace: Workspace) -> Rows:
    rng = np.random.default_rng(0)
    for count in (18, 180, 1800):
        positions = rng.uniform((120, -400), (600, 400), (count, 2)).tolist()
        workspace.write_scenario(
            f"obstacles-{count}", {"obstacles": [{"at": at, "size": [4, 4, 12]} for at in positions]}
        )
    workspace.write_scenario("uavs-3", {})
    workspace.write_scenario(
        "uavs-16", {"uavs.starts": [[0, 6 * uav - 45, 6] for uav in range(16)], "uavs.spread": [3, 2, 2]}
    )
    train = "train quick evaluation.episodes=0 stop.env_steps="
    yield workspace.run_pair("`train`: 10,000 team steps", train + "{} --name steps-{}", 10_000, 100_000)
    worlds = "10000 compute.worlds={} ppo.batch={}0"
    yield workspace.run_pair("`train`: 100 worlds, the same steps", train + worlds, 100, 1000)
    yield workspace.run_pair("`train`: 180 obstacles", train + "10000 scenario=obstacles-{}.json", 180, 1800)
    yield workspace.run_pair("`train`: 3 UAVs, then 16", train + "10000 scenario=uavs-{}.json --name uavs-{}", 3, 16)
    yield workspace.run_pair("`evaluate`: 50 episodes, YOLO", "evaluate steps-100000 --episodes {}", 50, 500)
    flights = "evaluate steps-100000 --detector truth --trajectories f.csv --plot f.png --episodes {}"
    yield workspace.run_pair("`evaluate`: 200 episodes, true boxes, CSV and plot", flights, 200, 2000)
    yield workspace.run_pair("`export`: 3 UAVs, then 16", "export uavs-{} --out bundles-{}", 3, 16)
    yield workspace.run_pair("`scenario show`: 180 obstacles", "scenario show obstacles-{}.json", 180, 1800)


def measure_missions(workspace: Workspace) -> Rows:
    for name, steps in (("race", 100_000), ("pursuit-evasion", 20_000), ("warehouse", 10_000)):
        train = f"train {name} evaluation.episodes=0 stop.env_steps="
        workspace(f"{train}1")  # compiles
        arguments = f"{train}{{}} --name {name}-{{}}"
        yield workspace.run_pair(f"`train {name}`: {steps:,} steps", arguments, steps, 10 * steps)
    opposed = "evaluate pursuit-evasion-200000 --opponent evader=script:evade --replay replay.html --episodes {}"
    yield workspace.run_pair("`evaluate --opponent --replay`: 200 episodes", opposed, 200, 2000)
    simulate_log = runpy.run_path(str(TESTS / "agents/identification/test_vehicle_fit.py"))["simulate_log"]
    for duration_s in (60, 600):
        simulate_log({}, duration_s).to_csv(workspace.directory / f"log-{duration_s}.csv", index=False)
    fit = "vehicle fit log-{}.csv --mass 1 --output vehicle-{}.yaml"
    yield workspace.run_pair("`vehicle fit`: a log of 60 s", fit, 60, 600)


def measure_detectors(workspace: Workspace) -> Rows:
    yield workspace.run_pair("`detector evaluate`: 2,000 frames", "detector evaluate --frames {}", 2000, 20_000)
    epoch = "detector train stop.epochs=1 data.test_frames=1000 data.frames={}"
    yield workspace.run_pair("`detector train`: one epoch of 500 frames", epoch, 500, 5000)


def measure_planners(workspace: Workspace) -> Rows:
    for side in (1024, 3238):
        blocked = generate_city_grid(side, np.random.default_rng(1))
        blocked[[0, -1]] = blocked[:, [0, -1]] = False  # a ring road, so that the corners connect
        Image.fromarray(~blocked).save(workspace.directory / f"city-{side - 1}.png")
    workspace("planner fly town")  # compiles
    across = "planner fly city-{}.png --start 0,0 --goal {},{} --picture route.png"
    yield workspace.run_pair("`planner fly`: across 1,048,576 cells, drawn", across, 1023, 3237)
    yield workspace.run_pair("`planner fly`: 10 flights through the town", "planner fly town --flights {}", 10, 100)
    yield workspace.run_pair(
        "`planner train`: 1,000 maps, one epoch", "planner train stop.epochs=1 data.maps={}", 1000, 10_000
    )


def measure_sweeps(workspace: Workspace) -> Rows:
    space = {"rate": {"low": 0, "high": 1}, "luck": {"low": 0, "high": 1}}
    config = {"kind": "toy:Toy", "stop": {"steps": 3}, "sweep": {"search": "random", "space": space}}
    (workspace.directory / "toy.json").write_text(json.dumps(config))
    sweep = "sweep toy.json --name toy-{} sweep.budget.trials={}"
    yield workspace.run_pair("`sweep --dry-run`: 100 trials", sweep + " --dry-run", 100, 1000)
    yield workspace.run_pair("`sweep`: 100 trials that cost nothing, with the report", sweep, 100, 1000)
    yield workspace.run_pair("`status` of those", "status toy-{}", 100, 1000)
    yield workspace.run_pair("`runs`: all of those", "runs toy-{} --limit {}", 100, 1000)
    yield "`runs`, over the 1,100", workspace("runs"), None
    stores = {count: f"sqlite:///{workspace.directory}/copy-{count}.db" for count in (100, 1000)}
    yield "`sync` of those to a new store", *(workspace(f"sync toy-{n}", MLFLOW_TRACKING_URI=stores[n]) for n in stores)


PARTS: dict[str, Callable[[Workspace], Rows]] = {
    part.__name__.removeprefix("measure_"): part
    for part in (measure_start_up, measure_teams, measure_missions, measure_detectors, measure_planners, measure_sweeps)
}


def format_cells(result: CommandResult | None) -> list[str]:
    return [f"{result.seconds:.1f}", f"{result.peak_gb:.2f}" if result.peak_gb else ""] if result else ["", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        measured = (row for part in parser.parse_args().only for row in PARTS[part](workspace))
        rows = ([label, *format_cells(usual), *format_cells(large)] for label, usual, large in measured)
        print_table(["Command and usual size", "Seconds", "Peak GB", "Ten times: seconds", "Peak GB"], rows)


if __name__ == "__main__":
    main()
