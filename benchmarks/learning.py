"""What shipped configs learn, on 1,000 unseen episodes, beside ways of flying that must fail."""

import argparse
import statistics
import tempfile

import numpy as np
from measuring import SKYSWEEP, print_table, run

from skysweep.cluster.config import load_config
from skysweep.envs.task.batched_env import Task, TaskConfig

EPISODES = 1000
WITHOUT = {"quick": "marker", "forest": "depth", "dense-forest": "depth"}


def score_straight_flight(name: str) -> float:
    """At the goal or the target, with true positions that no policy has."""
    from skysweep.agents.evaluation.rollouts import iter_trajectories

    scenario = load_config(name).trial.scenario.changed({"action": "velocity"})
    task = Task(TaskConfig(scenario), 128)

    def choose(_: object) -> np.ndarray:
        ahead = (scenario.mission.aims(task.state) - task.position) / scenario.uavs.max_speed_mps
        return ahead / np.maximum(np.linalg.norm(ahead, axis=2, keepdims=True), 1e-9)

    return statistics.mean(flight.episode.success for flight in iter_trajectories(task, range(EPISODES), choose))


def train_and_score(name: str, seed: int, home: str) -> list[object]:
    result = run(SKYSWEEP, "train", name, f"seed={seed}", "--json", home=home)
    options = "--episodes", EPISODES, *["--without", WITHOUT[name]] * (seed == 0), "--json"
    report = run(SKYSWEEP, "evaluate", result.json["run_id"], *options, home=home).json
    success = "{:.1%} ({:.1%} to {:.1%})".format(report["success_rate"], *report["interval"])
    without = ", ".join(f"{one['success_rate']:.1%} {condition}" for condition, one in report["conditions"].items())
    return [f"{name}, seed {seed}", f"{result.json['env_steps']:,}", success, without, f"{result.seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=list(WITHOUT))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        for name in options.configs:
            rows = (train_and_score(name, seed, home) for seed in range(options.seeds))
            print_table(
                ["policy", "team steps", "success (95% interval)", "a sensor taken out", "whole command, s"], rows
            )
            print(f"Flying straight: {score_straight_flight(name):.1%}\n")


if __name__ == "__main__":
    main()
