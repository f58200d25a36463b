"""Runs every benchmark of speed and memory in turn."""

import subprocess
import sys
import time

from measuring import BENCHMARK_DIRECTORY

# `autopilot` needs a SITL binary, and `learning` and `soak` take half an hour each.
EXCLUDED = {"all", "measuring", "autopilot", "learning", "soak"}
# These scripts are slow at their default sizes.
ARGUMENTS = {
    "many_simulators": "16 ppo.batch=128 ppo.minibatch=128 --seconds 60",
    "planner_scaling": "--sides 64 256 1024",
    "planner_scenes": "--flights 4",
    "sweeps": "--only rates",
}

if __name__ == "__main__":
    failed = []
    for script in sorted(one for one in BENCHMARK_DIRECTORY.glob("*.py") if one.stem not in EXCLUDED):
        print(f"\n## {script.stem}\n", flush=True)
        start_time = time.monotonic()
        if subprocess.run([sys.executable, script, *ARGUMENTS.get(script.stem, "").split()]).returncode:
            failed.append(script.name)
        print(f"{script.name} took {time.monotonic() - start_time:.0f} s", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
