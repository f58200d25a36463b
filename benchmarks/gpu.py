"""Training on a GPU, beside the same machine's CPU and beside rsl_rl on the same GPU simulator.

Name some of `kernels`, `rates` and `scores` to run only those.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch
from measuring import SKYSWEEP, install_peer, print_table, run

from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.core.arrays import Backend
from skysweep.envs.simulators.embedded.device_check import check_device_kernels

# The shipped sizes suit a laptop, so each device is also timed with sizes that suit it.
LARGE_SIZES = {
    "forest": ["compute.worlds=16384", "ppo.minibatch=65536"],
    "quick": ["compute.worlds=512", "ppo.minibatch=4096"],
    "swarm": ["compute.worlds=512", "ppo.minibatch=131072"],
}
CPU_SIZES = {
    "forest": ["compute.worlds=2048", "ppo.minibatch=8192"],
    "quick": ["compute.worlds=128", "ppo.minibatch=1024"],
    "swarm": ["compute.worlds=32", "ppo.minibatch=8192"],
}
WARM_UP_UPDATES = 3  # these compile the kernels and capture the CUDA graphs


def measure_rate(name: str, overrides: list[str], duration_s: float = 4) -> float:
    """Return UAV steps per second of wall time, over complete updates: sampling, layout draws and learning."""
    config = load_config(name, [*overrides, "stop.env_steps=1000000000"]).trial
    with tempfile.TemporaryDirectory() as directory:
        trainer = config.trainer(Surroundings(Path(directory)))
        for _ in range(WARM_UP_UPDATES):
            trainer.step()
        start = end = time.perf_counter()
        step_count = 0.0
        while end - start < duration_s:
            rate, previous_end = trainer.step().metrics["perf/uav_steps_per_s"], end
            end = time.perf_counter()
            step_count += rate * (end - previous_end)
        trainer.close()
    return step_count / (end - start)


def report_kernels() -> None:
    print(f"{torch.cuda.get_device_name()}: {check_device_kernels(Backend('cuda'))}\n", flush=True)


def report_rates() -> None:
    core_count, gpu_rates, rows = psutil.cpu_count(logical=False), {}, []
    for name, sizes in LARGE_SIZES.items():
        shipped_rate, gpu_rates[name] = (measure_rate(name, ["compute.gpus=1", *extra]) for extra in ([], sizes))
        cpu_rate = max(measure_rate(name, extra) for extra in ([], [*CPU_SIZES[name], f"compute.threads={core_count}"]))
        rates = (f"{rate:,.0f}" for rate in (cpu_rate, shipped_rate, gpu_rates[name]))
        rows.append([name, *rates, f"{gpu_rates[name] / cpu_rate:.1f}"])
    print_table(
        ["UAV steps/s", f"CPU, up to {core_count} cores", "GPU, shipped sizes", "GPU, large", "large / CPU"], rows
    )
    python = install_peer("rsl_rl", "rsl-rl-lib", beside_skysweep=True)
    peer_rate = run(python, "peers/rsl_rl_gpu.py", "cuda", *LARGE_SIZES["forest"]).json["uav_steps_per_s"]
    row = ["forest, large", f"{peer_rate:,.0f}", f"{gpu_rates['forest'] / peer_rate:.1f}"]
    print_table(["UAV steps/s", "rsl_rl on our GPU simulator", "ours / rsl_rl"], [row])


def train_and_score(name: str, gpu_fraction: float, *overrides: str) -> str:
    with tempfile.TemporaryDirectory() as home:
        result = run(SKYSWEEP, "train", name, f"compute.gpus={gpu_fraction}", *overrides, "--json", home=home)
    scores = result.json["evaluation"]
    return f"{scores['map50' if name == 'detector' else 'success_rate']:.3f} in {result.seconds:.0f} s"


def report_scores() -> None:
    """Train every shipped config on both devices at once. Final evaluation always uses the CPU simulator."""
    with ThreadPoolExecutor(max(1, (psutil.cpu_count() or 1) // 2)) as pool:
        runs = {name: [pool.submit(train_and_score, name, gpus) for gpus in (0, 0.25)] for name in LARGE_SIZES}
        detector = pool.submit(train_and_score, "detector", 0.25, "stop.epochs=10")
        rows = [[name, *(future.result() for future in futures)] for name, futures in runs.items()]
        rows.append(["detector, mAP50 after 10 epochs", "", detector.result()])
    print_table(["success rate on the CPU simulator", "trained on the CPU", "trained on the GPU"], rows)


def main() -> None:
    reports = {"kernels": report_kernels, "rates": report_rates, "scores": report_scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(reports))
    parts = parser.parse_args().parts or list(reports)
    if not torch.cuda.is_available():
        print("This machine has no GPU.")
        return
    for part in parts:
        reports[part]()


if __name__ == "__main__":
    main()
