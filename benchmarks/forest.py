"""UAV steps per second on `forest`, sampled and trained on, with the same simulator, batch and layers as three peers.

The peers' critics have layers of their own, so the row to compare them with is `network.critic=separate`.
"""

import sys
import tempfile

from measuring import SKYSWEEP, install_peer, print_table, run


def measure_skysweep(*overrides: str) -> float:
    with tempfile.TemporaryDirectory() as home:
        short = "evaluation.episodes=0", "stop.env_steps=250000"
        return run(SKYSWEEP, "train", "forest", *short, *overrides, "--json", home=home).json["uav_steps_per_s"]


def measure_best_rate(python: object, script: str, settings: tuple[int, ...]) -> float:
    return max(run(python, f"peers/{script}.py", setting).json["uav_steps_per_s"] for setting in settings)


def main() -> None:
    rsl_rl = install_peer("rsl_rl", "rsl-rl-lib", beside_skysweep=True)
    sb3 = install_peer("sb3", "--no-deps", "stable-baselines3", beside_skysweep=True)
    separate_critic_rate = measure_skysweep("network.critic=separate")
    rates = {
        "skysweep, a critic with its own layers": separate_critic_rate,
        "the same, with no sampling during updates": measure_skysweep(
            "network.critic=separate", "compute.overlap=false"
        ),
        "skysweep as shipped, one trunk": measure_skysweep(),
        "rsl_rl, the better of 1 and 2 threads": measure_best_rate(rsl_rl, "rsl_rl_ppo", (1, 2)),
        "Stable-Baselines3, likewise": measure_best_rate(sb3, "sb3_forest", (1, 2)),
        "stock RLlib, the better of 0 and 2 env runners": measure_best_rate(sys.executable, "rllib_forest", (0, 2)),
    }
    rows = [[name, f"{rate:,.0f}", f"{separate_critic_rate / rate:.2f}x"] for name, rate in rates.items()]
    print_table(["forest", "UAV steps/s", "the first row is"], rows)


if __name__ == "__main__":
    main()
