"""Memory, open files and step rate through a long sweep in which something fails every minute.

Two trials run at once, each on the embedded simulator or on `sim serve`, and report to a real `mlflow server`.
The driver and the oldest trial process are never killed, since a restart would hide a leak. The fixed loop shows
how the speed of the machine itself varies meanwhile.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter, defaultdict
from pathlib import Path

import psutil
from measuring import SKYSWEEP, TOYS, list_process_tree, print_table

from skysweep.cluster.storage import open_storage
from skysweep.cluster.tracking.client import connect
from skysweep.cluster.tracking.event_log import read_entries
from skysweep.cluster.tracking.server import run_mlflow_server
from skysweep.envs.simulators.airsim.instances.process import find_free_port

sys.path.insert(0, str(TOYS))
from relay import Relay

WINDOWS, SAMPLE_S, FAULT_S = 6, 5, 60
RATE = "perf/uav_steps_per_s"
VARIANTS = {
    "embedded": {"stop.env_steps": 30_000},
    "airsim": {"stop.env_steps": 1024, "ppo.batch": 128, "simulator": "airsim"},
}
CONFIG = {
    "extends": "quick",
    "airsim": {"command": "serve", "instances": 2, "timeout_s": 5},
    "compute": {"threads": 1},
    "evaluation": {"episodes": 4, "candidates": 1},
    "sweep": {"search": "random", "space": {"ppo.lr": {"low": 3e-4, "high": 2e-3}}, "variants": VARIANTS},
}
TRIAL, SYNC_PROCESS, SIMULATOR, ACTOR = (
    "ray::SweepTrainable",
    "tracking.sync_process",
    "sim serve",
    "ray::InstanceActor",
)
FAULTS = {
    "trial killed": (TRIAL, signal.SIGKILL),
    "MLflow down for a minute": None,
    "AirSim killed": (SIMULATOR, signal.SIGKILL),
    "MLflow's writer killed": (SYNC_PROCESS, signal.SIGKILL),
    "AirSim frozen": (SIMULATOR, signal.SIGSTOP),
    "AirSim's actor killed": (ACTOR, signal.SIGKILL),
}


def find_processes(driver: int, text: str) -> list[psutil.Process]:
    """Return the sweep's processes whose command line contains `text`, oldest first."""
    matches = [
        process
        for process in list_process_tree(driver)
        if text in " ".join(process.as_dict(["cmdline"])["cmdline"] or ())
    ]
    return sorted(matches, key=psutil.Process.create_time)


def get_private_memory_mb(process: psutil.Process) -> float:
    """Exclude shared library pages, which the kernel evicts at any time."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def sample_usage(driver: int) -> dict[str, float]:
    processes = list_process_tree(driver)
    return {
        "Driver, MB": get_private_memory_mb(processes[0]),
        "Oldest trial process, MB": sum(map(get_private_memory_mb, find_processes(driver, TRIAL)[:1])),
        "All, MB": sum(process.memory_full_info().pss for process in processes) / 1e6,
        "Open files": sum(process.num_fds() for process in processes),
        "Threads": sum(process.num_threads() for process in processes),
        "Processes": len(processes),
        "A fixed loop, µs of CPU": 1e6 * timeit.timeit("sum(range(200_000))", number=1, timer=time.thread_time),
    }


def inject_faults(driver: subprocess.Popen, relay: Relay, series: dict[str, list[tuple[float, float]]]) -> Counter[str]:
    faults, counts, due = itertools.cycle(FAULTS.items()), Counter(), time.time() + FAULT_S
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):  # a process ended meanwhile
            for name, value in sample_usage(driver.pid).items():
                series[name].append((time.time(), value))
            if time.time() > due:
                (name, fault), due = next(faults), due + FAULT_S
                relay.is_down = fault is None
                if fault and (targets := find_processes(driver.pid, fault[0])[fault[0] == TRIAL :]):
                    targets[-1].send_signal(fault[1])
                counts[name] += bool(not fault or targets)
        time.sleep(SAMPLE_S)
    return counts


def check_curves(result: dict, series: dict[str, list[tuple[float, float]]]) -> int:
    """MLflow holds each point of the spool once, and every curve runs to its trial's last step."""
    spooled, client = defaultdict(list), connect()
    for entry in read_entries(open_storage(result["storage"])):
        if RATE in entry.metrics:
            spooled[int(entry.run)].append(entry.step)
    for trial in (trial for trial in result["trials"] if trial["steps"]):
        points = client.get_metric_history(trial["run_id"], RATE)
        assert client.get_run(trial["run_id"]).info.status == "FINISHED", trial
        assert sorted(point.step for point in points) == sorted(set(spooled[trial["trial"]])), trial
        assert max(point.step for point in points) >= trial["steps"], trial
        name = f"UAV steps/s, {trial['values']['variant']}"
        series[name] += [(point.timestamp / 1000, point.value) for point in points]
    return len(spooled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds, port, series = 60 * parser.parse_args().minutes, find_free_port(), defaultdict(list)
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(run_mlflow_server(f"sqlite:///{home}/server.db", port, ["--artifacts-destination", home]))
        relay = stack.enter_context(Relay(port))
        os.environ.update(SKYSWEEP_HOME=home, MLFLOW_TRACKING_URI=relay.url)
        Path(home, "soak.json").write_text(json.dumps(CONFIG))
        command = [SKYSWEEP, "sweep", f"{home}/soak.json", f"sweep.budget.time_s={seconds}", "sweep.concurrency=2"]
        started_at = time.time()
        driver = stack.enter_context(subprocess.Popen([*command, "--json"], stdout=subprocess.DEVNULL))
        stack.callback(driver.terminate)
        faults = inject_faults(driver, relay, series)
        assert driver.returncode == 0
        relay.is_down = False
        subprocess.run([SKYSWEEP, "sync", "soak"], check=True, stdout=subprocess.DEVNULL)
        again = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE)  # only reads the result
        trials = check_curves(json.loads(again.stdout), series)

    def format_median(points: list[tuple[float, float]], window: int) -> str:
        inside = [value for at, value in points if (at - started_at) * WINDOWS // seconds == window]
        return f"{statistics.median(inside):,.0f}" if inside else ""

    print(f"{trials} trials, each with a complete curve without duplicates in MLflow. Faults: {dict(faults)}\n")
    ends = [f"{seconds / 60 * (window + 1) / WINDOWS:g}" for window in range(WINDOWS)]
    rows = [[name, *(format_median(points, window) for window in range(WINDOWS))] for name, points in series.items()]
    print_table(["Median, up to minute", *ends], rows)


if __name__ == "__main__":
    main()
