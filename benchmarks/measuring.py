"""What the benchmarks share: running the command as a user does, peers' environments, and tables."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

BENCHMARK_DIRECTORY = Path(__file__).parent
SKYSWEEP = Path(sys.executable).with_name("skysweep")
PEERS = Path(__file__).parents[1] / ".tools" / "peers"
TRAINED = PEERS.with_name("trained")
TESTS = Path(__file__).resolve().parents[1] / "tests"
TOYS = TESTS / "cluster" / "sweep"  # a free trainer, and a faulty relay


@dataclass(frozen=True)
class CommandResult:
    stdout: str
    seconds: float
    peak_gb: float  # proportional set size, summed over the process and all that it started

    @property
    def json(self) -> dict:
        return json.loads(self.stdout.splitlines()[-1])


def run(
    *command: object, home: object = None, watch_memory: bool = False, cwd: Path = BENCHMARK_DIRECTORY, **variables: str
) -> CommandResult:
    env = os.environ | variables | ({"SKYSWEEP_HOME": str(home)} if home else {})
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors, env=env, cwd=cwd)
        while watch_memory and process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.25 if time.perf_counter() - began < 5 else 1)
            peak = max(peak, _get_memory_bytes(process.pid))
        failed, seconds = process.wait(), time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if failed:
            raise RuntimeError(f"{command} failed:\n{errors.read()[-3000:]}")
        return CommandResult(out.read(), seconds, peak / 1e9)


def get_cached_model(config: str) -> Path:
    """The model directory of a shipped config, which is trained on first use."""
    run(SKYSWEEP, "train", config, "--name", config, home=TRAINED)
    return next((TRAINED / "sweeps" / config).glob("trials/*/output-*/model"))


def list_process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def _get_memory_bytes(pid: int) -> int:
    try:
        return sum(process.memory_full_info().pss for process in list_process_tree(pid))
    except psutil.Error:  # a process ended meanwhile
        return 0


def install_peer(name: str, *requirements: str, beside_skysweep: bool = False) -> Path:
    """The Python of a peer's own environment, which is made on first use."""
    directory = PEERS / name
    python = directory / "bin" / "python"
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        if beside_skysweep:  # shares this environment's torch and skysweep
            link = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
            (next(directory.glob("lib/*/site-packages")) / "skysweep.pth").write_text(link)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        (directory / "ready").touch()
    return python


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print(flush=True)
