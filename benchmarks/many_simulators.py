"""One trial over many `sim serve` instances of differing speed, of which one is killed each minute.

Its rate is set against the sum of the instances' rates alone. Those come from the same command with one instance, at
the least, the middle and the greatest render delay, since the time of a step is linear in the delay. All rates are read
from what the run logged to MLflow, so they include resets and learning, and leave out the start.
"""

import argparse
import contextlib
import json
import os
import random
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from measuring import SKYSWEEP, list_process_tree, print_table

from skysweep.cluster.telemetry import disable_telemetry

MIN_DELAY_S, MAX_DELAY_S = 0.2, 0.8
KILL_EVERY_S = 60
METRIC = "sim/step_latency_s"
# Each server locks the first free delay for as long as it lives, so a replacement is as slow as the one it replaces.
LAUNCHER = """for file in "$(dirname "$0")"/delay-*; do
  exec 9<"$file"
  flock --nonblock 9 && exec {skysweep} sim serve --settings "$1" --render-delay "$(cat "$file")"
done
exit 1
"""


@dataclass(frozen=True)
class TrainingResult:
    steps_per_s: float
    peak_gb: float
    cores: dict[str, float]  # in use, by kind of process
    kills: int
    restarts: int
    stderr: str


def find_servers(pid: int) -> list[psutil.Process]:
    found = []
    for process in list_process_tree(pid):
        with contextlib.suppress(psutil.Error):
            found += [process] if "--render-delay" in process.cmdline() else []
    return found


def is_listening(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(item.status == psutil.CONN_LISTEN for item in process.net_connections("tcp4"))
    return False


def measure_memory_gb(pid: int) -> float:
    """The proportional set size of the command and of all that it started."""
    total = 0
    for process in list_process_tree(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e9


def measure_cpu_seconds(pid: int) -> dict[tuple[str, int], float]:
    """Return the CPU time so far, by process kind and id."""
    cpu_s = {}
    for process in list_process_tree(pid):
        with contextlib.suppress(psutil.Error):
            arguments = " ".join(process.cmdline())
            kind = (
                "servers" if "--render-delay" in arguments else "actors" if "InstanceActor" in arguments else "the rest"
            )
            cpu_s[kind, process.pid] = sum(process.cpu_times()[:2])
    return cpu_s


def train(delays: np.ndarray, seconds: float, arguments: list[str], kill: bool) -> TrainingResult:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as errors:
        for index, delay in enumerate(np.random.default_rng(0).permutation(delays)):
            Path(home, f"delay-{index}").write_text(f"{delay:.4f}")
        Path(home, "launch.sh").write_text(LAUNCHER.format(skysweep=shlex.quote(str(SKYSWEEP))))
        store = f"sqlite:///{home}/mlflow.db"
        settings = ["simulator=airsim", f"airsim.instances={len(delays)}", "stop.env_steps=1000000000"]
        settings.append("airsim.clock_speed=100")  # as for `serve`, which the launcher hides
        command = [
            SKYSWEEP,
            "train",
            *arguments,
            *settings,
            f"airsim.command=sh {home}/launch.sh {{settings}}",
            "--json",
        ]
        env = os.environ | {"SKYSWEEP_HOME": home, "MLFLOW_TRACKING_URI": store}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors) as process:
            try:
                wait_for_servers(process, len(delays))
                started_at, before = time.time(), measure_cpu_seconds(process.pid)
                peak_gb, kills = watch_run(process, seconds, kill)
                ended_at, after = time.time(), measure_cpu_seconds(process.pid)
            finally:
                process.send_signal(signal.SIGINT)
                output = process.communicate()[0]
                errors.seek(0)
                stderr = errors.read()
                if not output:
                    raise RuntimeError(f"the run failed:\n{stderr[-3000:]}")
        steps_per_s, restarts = read_logged_rate(store, json.loads(output)["run_id"], started_at, ended_at)
        cores = dict.fromkeys(("servers", "actors", "the rest"), 0.0)
        for key, cpu_s in after.items():
            cores[key[0]] += (cpu_s - before.get(key, 0)) / (ended_at - started_at)
        return TrainingResult(steps_per_s, peak_gb, cores, kills, restarts, stderr)


def wait_for_servers(process: subprocess.Popen, count: int) -> None:
    while process.poll() is None:
        if len(found := find_servers(process.pid)) == count and all(map(is_listening, found)):
            return
        time.sleep(2)


def watch_run(process: subprocess.Popen, seconds: float, kill: bool) -> tuple[float, int]:
    """Return the peak memory and the number of servers killed."""
    rng, started_at, peak_gb, kills = random.Random(0), time.monotonic(), 0.0, 0
    while (remaining_s := started_at + seconds - time.monotonic()) > 0 and process.poll() is None:
        if kill and seconds - remaining_s >= KILL_EVERY_S * (kills + 0.25):
            rng.choice(find_servers(process.pid)).kill()
            kills += 1
        peak_gb = max(peak_gb, measure_memory_gb(process.pid))
        time.sleep(min(remaining_s, KILL_EVERY_S / 4))
    return peak_gb, kills


def read_logged_rate(store: str, run_id: str, started_at: float, ended_at: float) -> tuple[float, int]:
    """Return the step rate between the first and last reports in the interval, and the restart count."""
    disable_telemetry()
    from mlflow import MlflowClient

    client = MlflowClient(store)
    history = client.get_metric_history(run_id, METRIC)
    points = sorted(
        (item.timestamp / 1000, item.step) for item in history if started_at <= item.timestamp / 1000 <= ended_at
    )
    if len(points) < 2:
        raise RuntimeError("the run reported less than twice; give it more seconds, or a smaller ppo.batch")
    seconds, steps = np.subtract(points[-1], points[0])
    return steps / seconds, int(client.get_run(run_id).data.metrics["sim/restarts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=int, nargs="?", default=128)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--config", default="airsim")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--alone-seconds", type=float, default=50, help="For each of the three delays.")
    options = parser.parse_args()
    arguments = [options.config, *options.overrides]

    # One instance would take minutes to fill a whole batch, and so to report.
    probes = np.linspace(MIN_DELAY_S, MAX_DELAY_S, 3)
    small = [*arguments, "ppo.batch=16", "ppo.minibatch=16"]
    alone = np.array([train(np.array([item]), options.alone_seconds, small, False).steps_per_s for item in probes])
    print_table(
        ["render delay, s", "team steps/s alone"],
        ([f"{a:.1f}", f"{b:.2f}"] for a, b in zip(probes, alone, strict=True)),
    )

    delays = np.linspace(MIN_DELAY_S, MAX_DELAY_S, options.instances)
    summed = (1 / np.polyval(np.polyfit(probes, 1 / alone, 1, w=alone), delays)).sum()
    many = train(delays, options.seconds, arguments, True)
    row = {
        "instances": options.instances,
        "team steps/s": f"{many.steps_per_s:.1f}",
        "sum of rates alone": f"{summed:.1f}",
        "share": f"{many.steps_per_s / summed:.1%}",
        "share of one step for each delay": f"{many.steps_per_s / (1 / delays).sum():.1%}",
        "killed": many.kills,
        "restarts": many.restarts,
        "peak memory, GB": f"{many.peak_gb:.1f}",
        "raylet warnings": many.stderr.count("(raylet)"),
    }
    print_table(list(row), [list(row.values())])
    costs = ([kind, f"{cores:.2f}", f"{cores / many.steps_per_s * 1000:.1f}"] for kind, cores in many.cores.items())
    print_table(["processes", "cores in use", "CPU ms per team step"], costs)


if __name__ == "__main__":
    main()
