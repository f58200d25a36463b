"""The job commands beside Ray's own `ray job`, on one Ray head of this machine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import SKYSWEEP, print_table, run

from skysweep.cluster.ray.session import make_loopback_environment
from skysweep.cluster.submit.job import wait_until

RAY = Path(sys.executable).with_name("ray")
URL = "http://127.0.0.1:28265"
ROUNDS = 3


def compare_commands(directory: Path) -> list[list[object]]:
    (directory / "job").mkdir()
    (directory / "job/sweep.json").write_text("{}")
    ours, theirs = ["--ray", URL], ["--address", URL]
    seconds: dict[str, list[tuple[float, float]]] = {}
    for index in range(ROUNDS):
        name = f"job-{index}"
        submit = ["--submission-id", f"peer-{name}", "--no-wait", "--working-dir", directory / "job", "--", "true"]
        # An invalid storage URI ends the sweep immediately, so that it does not slow the commands that follow.
        invalid_storage = ["--env", "SKYSWEEP_STORAGE=none://"]
        pairs = {
            "submit": (["smoke", "--name", name, *invalid_storage], submit),
            "status": ([name], [f"peer-{name}"]),
            "logs": ([name], [f"peer-{name}"]),
        }
        for command, (own_value, peers) in pairs.items():
            peer = run(RAY, "job", command, *theirs, *peers).seconds
            seconds.setdefault(command, []).append((run(SKYSWEEP, command, *ours, *own_value).seconds, peer))
            wait_until(lambda name=name: run(SKYSWEEP, "status", name, "--json").json["ended"], 120)
    best = {command: [min(times) for times in zip(*pairs, strict=True)] for command, pairs in seconds.items()}
    return [
        [command, f"{own_value:.2f}", f"{peer:.2f}", f"{peer / own_value:.1f}"]
        for command, (own_value, peer) in best.items()
    ]


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        directory = Path(temporary)
        os.environ.update(make_loopback_environment(directory), RAY_TMPDIR=temporary, SKYSWEEP_HOME=temporary)
        command = [RAY, "start", "--head", "--block", "--port=26379", "--dashboard-port=28265", "--num-cpus=1"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}
        ) as head:
            try:
                next(line for line in head.stdout if "Ray runtime started" in line)
                print_table(["command", "skysweep, s", "ray job, s", "times as fast"], compare_commands(directory))
            finally:
                head.terminate()
                head.communicate()


if __name__ == "__main__":
    main()
