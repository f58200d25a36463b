"""UAV steps per second, sampled and trained on, for each shipped config, and its fraction of the matrix-product limit.

The limit counts one forward pass to act and each epoch's forward and backward passes, at the rate at which this
machine's cores multiply large matrices. `--beside PYTHON` also times another release's environment.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from measuring import BENCHMARK_DIRECTORY, print_table, run

from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config

FORMATION = BENCHMARK_DIRECTORY.parent / "docs/examples/formation"
CASES = {
    "forest": ["forest"],
    "quick": ["quick"],
    "swarm": ["swarm"],
    "swarm, 64 policies": ["swarm", "network.shared=false"],
    "search, with a GRU": ["search"],
    "follow": ["follow"],
    "city": ["city"],
    "formation": ["formation.yaml"],
}


def measure_rate(arguments: list[str], duration_s: float) -> float:
    config = load_config(arguments[0], arguments[1:]).trial
    with tempfile.TemporaryDirectory() as directory, closing(config.trainer(Surroundings(Path(directory)))) as trainer:
        trainer.step()
        trainer.step()
        start = last = time.perf_counter()
        uav_steps = 0.0
        while last - start < duration_s:
            rate, now = trainer.step().metrics["perf/uav_steps_per_s"], time.perf_counter()
            uav_steps, last = uav_steps + rate * (now - last), now
        return uav_steps / (last - start)


def count_operations(arguments: list[str]) -> int:
    """Return the floating-point operations of one UAV step's matrix products."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from skysweep.agents.policies.team import Team

    config = load_config(arguments[0], arguments[1:]).trial
    policy = Team(config).policy(0).to("meta")
    inputs = policy.prepare({name: torch.tensor(spec.zeros(1)).to("meta") for name, spec in policy.specs.items()})
    with FlopCounterMode(display=False) as counter:
        head, features, _ = policy(inputs, torch.zeros(1, policy.memory_width, device="meta"))
        has_truth = config.network.critic in ("state", "team")
        truth = torch.zeros(1, policy.critic[0].in_features - features.shape[1], device="meta") if has_truth else None
        loss, forward_count = (
            head.sum() + policy.compute_values(inputs, features, truth).sum(),
            counter.get_total_flops(),
        )
        loss.backward()
    return forward_count + config.ppo.epochs * counter.get_total_flops()


def measure_operation_rate() -> float:
    import numpy as np

    matrix, durations = np.ones((1024, 1024), np.float32), []
    for _ in range(10):
        start = time.perf_counter()
        matrix @ matrix
        durations.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--beside", metavar="PYTHON")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.chdir(FORMATION)
    if options.measure:
        print(json.dumps({"rate": measure_rate(CASES[options.cases[0]], options.seconds)}))
        return
    operation_rate = measure_operation_rate()

    def make_row(case: str) -> list[object]:
        command = BENCHMARK_DIRECTORY / "training_rates.py", case, "--measure", "--seconds", options.seconds
        rate, *others = (
            run(python, *command).json["rate"] for python in filter(None, (sys.executable, options.beside))
        )
        beside = [f"{other:,.0f} ({rate / other:.2f}x)" for other in others]
        return [case, f"{rate:,.0f}", f"{rate * count_operations(CASES[case]) / operation_rate:.0%}", *beside]

    header = ["config", "UAV steps/s", f"of {operation_rate / 1e9:.0f} GFLOP/s", *["beside"] * bool(options.beside)]
    print_table(header, map(make_row, options.cases))


if __name__ == "__main__":
    main()
