"""Trains skysweep's trials under your own Tuner. Arguments are a config and its overrides, as for `skysweep train`."""

import sys
from pathlib import Path

from ray import tune

from skysweep.cluster.ray.session import ray_session
from skysweep.cluster.sweep import trainable


def search(config: str, overrides: list[str], space: dict, metric: str) -> tune.Result:
    tuner = tune.Tuner(
        trainable(config, overrides),
        param_space=space,
        tune_config=tune.TuneConfig(metric=metric, mode="max"),
        run_config=tune.RunConfig(storage_path=str(Path("results").absolute())),
    )
    return tuner.fit().get_best_result()


if __name__ == "__main__":
    with ray_session():  # or your own `ray.init`
        rates = {"ppo.lr": tune.grid_search([3e-4, 1e-3])}
        best = search(sys.argv[1], sys.argv[2:], rates, "eval/success_rate")
    print(best.config, best.metrics["eval/success_rate"], Path(best.checkpoint.path, "output/model"))
