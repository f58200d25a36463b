"""UAV steps per second, sampled and trained on, for MAPPO on `swarm`: ours beside BenchMARL's, on one simulator."""

import sys
import tempfile

from measuring import SKYSWEEP, print_table, run

from skysweep.cluster.config import load_config

BATCHES = 60


def main() -> None:
    steps = load_config("swarm").trial.batch
    changes = ["network.critic=team", f"stop.env_steps={BATCHES * steps}", "evaluation.episodes=0"]
    rates = {}
    for overlap in ("compute.overlap=false", "compute.overlap=true"):
        with tempfile.TemporaryDirectory() as home:
            ran = run(SKYSWEEP, "train", "swarm", *changes, overlap, "--json", home=home)
        rates[f"skysweep, {overlap}"] = ran.json["uav_steps_per_s"]
    for threads in (1, 2):
        ran = run(sys.executable, "peers/benchmarl_mappo.py", threads, BATCHES)
        rates[f"BenchMARL, torch threads: {threads}"] = ran.json["uav_steps_per_s"]
    peer = max(rate for name, rate in rates.items() if name.startswith("BenchMARL"))
    rows = [[name, f"{rate:,.0f}", f"{rate / peer:.2f}x"] for name, rate in rates.items()]
    print_table(["MAPPO", "UAV steps/s", "times BenchMARL's best"], rows)


if __name__ == "__main__":
    main()
