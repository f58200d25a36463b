"""UAV steps per second, sampled and trained on, with the paper's network in float32: ours beside two peers."""

import itertools
import sys
import tempfile

from measuring import SKYSWEEP, install_peer, print_table, run

RLLIB_SETTINGS = [(0, 2), (2, 2)]  # env runners, learner threads
RLLIB_PARTS = {(): "stock RLlib", ("kernel",): "stock RLlib with our kernel"}


def main() -> None:
    sb3 = install_peer("sb3", "--no-deps", "stable-baselines3", beside_skysweep=True)
    with tempfile.TemporaryDirectory() as home:
        ours = run(SKYSWEEP, "train", "throughput", "evaluation.episodes=0", "--json", home=home).json
    results = {"skysweep train throughput": ours}
    for (runners, threads), (words, name) in itertools.product(RLLIB_SETTINGS, RLLIB_PARTS.items()):
        ran = run(sys.executable, "peers/stock_rllib.py", runners, threads, *words)
        results[f"{name}, {runners} env runners, {threads} threads"] = ran.json
    results["Stable-Baselines3, one UAV, 2 threads"] = run(sb3, "peers/sb3_ppo.py", 2).json
    rates = {name: result["uav_steps_per_s"] for name, result in results.items()}
    rows = [[name, f"{rate:,.0f}", f"{ours['uav_steps_per_s'] / rate:.1f}x"] for name, rate in rates.items()]
    print_table(["training", "UAV steps/s", "ours is"], rows)


if __name__ == "__main__":
    main()
