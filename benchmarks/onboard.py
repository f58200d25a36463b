"""Hardware in the loop: a `fly` process for each UAV on one core, a free-running `sim serve`, and the referee.

Then, for three-gaps, the same work on a frame, by the bundle and by the usual way: Ultralytics' `predict` and the
policy in torch. Without --run, `quick` or the config of the scenario's name is trained on first use and kept in .tools.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import SKYSWEEP, get_cached_model, print_table, run

TIMED_FRAMES = 300


def export(name: str | Path | None, scenario: str, out: Path) -> list[str]:
    name = name or get_cached_model("quick" if scenario == "three-gaps" else scenario)
    return run(SKYSWEEP, "export", name, "--out", out, "--json").json["bundles"]


@contextlib.contextmanager
def start_command(cores: set[int], *arguments: object):
    command = [SKYSWEEP, *map(str, arguments), "--json"]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        os.sched_setaffinity(process.pid, cores)
        try:
            yield process
        finally:
            process.terminate()
            if process.wait():
                log.seek(0)
                print(f"{arguments} ended with {process.returncode}:\n{log.read()[-2000:]}", file=sys.stderr)


def measure_closed_loop(bundles: list[str], settings: Path, scenario: str, episodes: int, seed: int) -> None:
    first, *others = sorted(os.sched_getaffinity(0))
    onboard, simulator_cores = {first}, set(others or [first])
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(start_command(simulator_cores, "sim", "serve", "--settings", settings))
        address = "--address", json.loads(server.stdout.readline())["address"]
        pilots = [stack.enter_context(start_command(onboard, "fly", bundle, *address)) for bundle in bundles]
        arguments = "scenario", "referee", scenario, "--episodes", episodes, "--seed", seed, *address
        score = json.loads(stack.enter_context(start_command(simulator_cores, *arguments)).communicate()[0])
        rows = []
        for uav, pilot in enumerate(pilots):
            pilot.terminate()
            report, outcomes = json.loads(pilot.communicate()[0]), [team[uav] for team in score["outcomes"]]
            failures = ", ".join(outcome for outcome in outcomes if outcome != "arrived") or "none"
            counts = report["steps"], report["skipped_steps"], report["steps_without_frame"]
            rows.append([report["vehicle"], failures, *counts, *(f"{ms:.1f}" for ms in report["latency_ms"].values())])
    print(f"The team succeeded in **{score['successes']} of {episodes}** episodes.")
    print(f"The referee's looks were at most {score['longest_gap_s']:.2f} simulated seconds apart.\n")
    print_table(
        ["UAV", "Failures", "Steps", "Skipped", "No frame", "Frame to command, median ms", "99th", "Longest"], rows
    )


def compare_with_torch(bundle: Path) -> None:
    import torch

    from skysweep.agents.deploy.onboard.pilot import Pilot
    from skysweep.agents.detector.manifest import SHIPPED
    from skysweep.agents.detector.network import as_ultralytics, load_model
    from skysweep.agents.policies.team import Team
    from skysweep.cluster.config import load_config
    from skysweep.envs.geometry.bounding_boxes import to_box_values
    from skysweep.envs.layouts.layout import draw_layout
    from skysweep.envs.rendering.camera import Camera

    pilot, team, yolo = Pilot(bundle), Team(load_config("quick").trial), as_ultralytics(load_model(SHIPPED)[0])
    layout, px = draw_layout(team.config.scenario, 0), pilot.colour_px
    eyes = np.linspace(layout.starts[0], layout.target - (8, 0, 0), TIMED_FRAMES)
    views = [[Camera(eye, side, side).picture(layout.solids, layout.look) for side in (84, px)] for eye in eyes]

    def decide_with_torch(grey, colour):
        found = yolo.predict(colour[..., ::-1], imgsz=px, device="cpu", verbose=False)[0].boxes.xyxyn.numpy()
        return team.step(0, {"image": grey, "box": to_box_values(found[:1] if len(found) else np.zeros((1, 4)))})

    rows = []
    for name, decide in (
        ("`predict` and torch", decide_with_torch),
        ("**The bundle**", lambda *view: pilot.decide(*view, 5.0)),
    ):
        decide(views[0][0][..., 1], views[0][1])
        torch.set_num_threads(1)  # the first `predict` changes it
        seconds = []
        for small, colour in views:
            started_at = time.perf_counter()
            decide(small[..., 1], colour)
            seconds.append(time.perf_counter() - started_at)
        rows.append([name, *(f"{1e3 * value:.2f}" for value in np.percentile(seconds, (50, 99)))])
    print_table(["The same two networks, one thread", "Median ms a frame", "99th"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", help="a run, or a model directory, trained on the scenario")
    parser.add_argument("--scenario", default="forest")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clock-speed", type=int, default=4, help="every delay counts this many times over")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        model = Path(options.run).absolute() if options.run and Path(options.run).exists() else options.run
        bundles, settings = (
            export(model, options.scenario, Path(temporary_directory, "bundles")),
            Path(temporary_directory, "settings.json"),
        )
        changes = "--scenario", options.scenario, "--port=0", f"airsim.clock_speed={options.clock_speed}"
        run(SKYSWEEP, "sim", "settings", "--output", settings, *changes)
        measure_closed_loop(bundles, settings, options.scenario, options.episodes, options.seed)
        if options.scenario == "three-gaps":
            compare_with_torch(Path(bundles[0]))


if __name__ == "__main__":
    main()
