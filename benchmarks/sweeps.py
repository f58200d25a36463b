"""Sweeps and tracking, beside stock Tune with its MLflow callback, on one `mlflow server` and one Ray.

Both sides run the same trainer, which uses only the CPU time that it is configured to, so only the overhead is timed.
Both reuse their actors.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from measuring import TOYS, print_table

from skysweep.cluster.config import Experiment
from skysweep.cluster.config.sweep import SweepSettings
from skysweep.cluster.ray.session import ray_session
from skysweep.cluster.storage import open_storage
from skysweep.cluster.sweep import run_sweep
from skysweep.cluster.telemetry import disable_telemetry
from skysweep.cluster.tracking.client import connect
from skysweep.cluster.tracking.event_log import read_entries
from skysweep.cluster.tracking.server import run_mlflow_server
from skysweep.envs.simulators.airsim.instances.process import find_free_port

sys.path.insert(0, str(TOYS))
from relay import Relay
from toy import Toy


def run_skysweep(config, trials=1):
    """Return the start time, the time of each result, and the time at which MLflow had all results."""
    started_at, sweep = time.time(), SweepSettings(space={"width": list(range(trials))})
    result = run_sweep(Experiment(uuid.uuid4().hex, "toy:Toy", config, sweep), quiet=True)
    ended_at = time.time()
    assert [trial["state"] for trial in result.trials] == ["finished"] * trials
    if not result.tracking_error:
        assert len(connect().get_metric_history(result.trials[-1]["run_id"], "train/skill")) == config.stop.steps
    entries = read_entries(open_storage(result.storage))
    return started_at, [entry.time_ms / 1000 for entry in entries if "train/skill" in entry.metrics], ended_at


def run_stock_tune(config, trials=1):
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    class Trainable(tune.Trainable):
        def setup(self, _):
            self.trainer = config.trainer(None)

        def reset_config(self, new):
            self.setup(new)
            return True

        def step(self):
            progress = self.trainer.step()
            metrics = {name: value for name, value in progress.metrics.items() if "(" not in name}  # ends the sweep
            return metrics | {"done": progress.done}

    class ResultTimer(tune.Callback):
        def on_trial_result(self, **_):
            results.append(time.time())

    started_at, results = time.time(), []
    callbacks = [ResultTimer(), MLflowLoggerCallback(os.environ["MLFLOW_TRACKING_URI"], experiment_name="stock")]
    no_checkpoints = tune.CheckpointConfig(checkpoint_at_end=False)
    storage = os.environ["SKYSWEEP_HOME"]
    run = tune.RunConfig(storage_path=storage, callbacks=callbacks, verbose=0, checkpoint_config=no_checkpoints)
    space = config.model_dump() | {"width": tune.grid_search(list(range(trials)))}
    with contextlib.redirect_stdout(sys.stderr):
        tuner = tune.Tuner(Trainable, param_space=space, tune_config=tune.TuneConfig(reuse_actors=True), run_config=run)
        assert not tuner.fit().errors
    return started_at, results, time.time()


def measure_metric_rates(_relay):
    def measure_rate(run_side, steps):
        _, results, ended_at = run_side(Toy(extra_metrics=200, stop={"steps": steps}))
        return 200 * steps / (ended_at - results[0])

    our_value, stock_value = measure_rate(run_skysweep, 1000), measure_rate(run_stock_tune, 5)
    yield (
        "Metrics per second, first result to last stored",
        f"{our_value:,.0f}",
        f"{stock_value:,.0f}",
        f"{our_value / stock_value:.1f}x",
    )


def measure_slowdowns(relay):
    def measure_slowdown(run_side, steps):
        """Each step consumes one second of its own thread's CPU time, and gives 100 metrics."""
        _, results, _ = run_side(Toy(extra_metrics=100, cpu_s=1, stop={"steps": steps}))
        return f"{(results[-1] - results[0]) / (steps - 1) - 1:.1%}"

    yield "Training slowed, MLflow up", measure_slowdown(run_skysweep, 20), measure_slowdown(run_stock_tune, 4), ""
    direct, os.environ["MLFLOW_TRACKING_URI"] = os.environ["MLFLOW_TRACKING_URI"], relay.url
    relay.delay_s = 0.2
    yield (
        "The same, 0.2 s more for each request",
        measure_slowdown(run_skysweep, 20),
        measure_slowdown(run_stock_tune, 2),
        "",
    )
    relay.is_down = True
    yield "The same, MLflow down", measure_slowdown(run_skysweep, 20), "not run", ""
    os.environ["MLFLOW_TRACKING_URI"] = direct


def measure_tiny_trials(_relay):
    def measure_duration(run_side):
        started_at, _, ended_at = run_side(Toy(stop={"steps": 3}), trials=200)
        return ended_at - started_at

    our_value, stock_value = measure_duration(run_skysweep), measure_duration(run_stock_tune)
    yield (
        "Seconds for 200 trials of 3 steps",
        f"{our_value:.1f}",
        f"{stock_value:.1f}",
        f"{stock_value / our_value:.1f}x",
    )


def measure_driver_memory(_relay):
    trials, home = 5000, Path(os.environ["SKYSWEEP_HOME"])
    sweep = {"search": "random", "space": {"rate": {"low": 0, "high": 1}}, "budget": {"trials": trials}}
    (home / "many.json").write_text(json.dumps({"kind": "toy:Toy", "stop": {"steps": 3}, "sweep": sweep}))
    command = [sys.executable, "-m", "skysweep.cluster.cli", "sweep", home / "many.json"]
    driver, megabytes = psutil.Popen(command, stdout=subprocess.DEVNULL), {}
    for count in (trials // 10, trials // 2, trials):
        while not (home / "sweeps" / "many" / "trials" / f"{count - 1:04d}").exists():
            assert driver.poll() is None
            time.sleep(0.02)
        megabytes[count] = driver.memory_info().rss / 1e6
    assert driver.wait() == 0
    counts, sizes = " / ".join(map(str, megabytes)), " / ".join(f"{size:.0f}" for size in megabytes.values())
    yield f"Driver's MB after {counts} trials", sizes, "not run", ""


BENCHMARKS = {
    "rates": measure_metric_rates,
    "slowdowns": measure_slowdowns,
    "trials": measure_tiny_trials,
    "memory": measure_driver_memory,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, nargs="+", default=list(BENCHMARKS))
    options = parser.parse_args()
    disable_telemetry()
    os.chdir(TOYS)  # where Ray's workers import the toy trainer from
    port = find_free_port()
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(SKYSWEEP_HOME=home, SKYSWEEP_STORAGE=f"{home}/sweeps", RAY_ADDRESS="local")
        os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        stack.enter_context(run_mlflow_server(f"sqlite:///{home}/server.db", port, ["--artifacts-destination", home]))
        relay = stack.enter_context(Relay(port))
        stack.enter_context(ray_session())
        connect().search_experiments()  # both sides find the server warm and MLflow imported
        rows = (row for name in options.only for row in BENCHMARKS[name](relay))
        print_table(["", "skysweep", "Stock Tune", "Ours is"], rows)


if __name__ == "__main__":
    main()
