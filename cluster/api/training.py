"""`train` and `sweep`."""

import dataclasses
import re
import secrets
import signal
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from ...core.errors import SkysweepError
from ...core.user_code.snapshot import CODE, use_stored_code
from ...core.user_code.trust import consent_to_code
from ..config import Experiment
from ..config.sweep import SweepSettings
from ..storage import sweep_storage
from ..sweep.execution.worker_process import WorkerProcess
from .arguments import Config, Overrides, as_experiment
from .results import Results


def train(
    config: Config = "quick",
    overrides: Overrides = (),
    *,
    name: str | None = None,
    quiet: bool = False,
    trust_code: bool = False,
) -> Results:
    """Train one team, then evaluate it: `train("forest", {"ppo.lr": 1e-3})`.

    `config` is a shipped name, a path, or a mapping with a config file's content. `overrides` maps dotted keys to
    values, or lists `key=value` strings. The same `name` again resumes the run. `quiet` hides its progress.
    `trust_code` allows code that is stored with another user's run or model.
    """
    with consent_to_code(trust_code):
        return _reraise_signal(execute_single_run(config, overrides, name, quiet))


def sweep(
    config: Config, overrides: Overrides = (), *, name: str | None = None, quiet: bool = False, trust_code: bool = False
) -> Results:
    """Run or resume a sweep: `sweep("forest", {"sweep.space.ppo.lr": [3e-4, 1e-3], "sweep.seeds": 3})`.

    The arguments are those of `train`, but `name` is by default the config's, and is required for a mapping.
    """
    if isinstance(config, Mapping) and not name:
        raise SkysweepError('name: a sweep is stored and resumed by its name; add name="..."')
    with consent_to_code(trust_code):
        return _reraise_signal(execute_sweep(load_sweep(config, overrides, name), name, quiet))


def load_sweep(config: Config, overrides: Overrides, name: str | None) -> Experiment:
    experiment = _load_experiment(config, overrides, name or Path(str(config)).stem)
    return dataclasses.replace(experiment, sweep=experiment.sweep or SweepSettings())


def execute_single_run(
    config: Config,
    overrides: Overrides,
    name: str | None,
    quiet: bool = False,
    worker_process: WorkerProcess | None = None,
) -> Results:
    experiment = _load_experiment(config, overrides, name).as_single_run()
    if experiment.sweep:
        source = "config" if isinstance(config, Mapping) else config
        raise SkysweepError(f"{source}: is a sweep; use `skysweep sweep`, or add sweep=null for one run")
    stem = re.sub(r"\W+", "-", experiment.name).strip("-")[:60] or "run"
    name = name or f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return execute_sweep(experiment, name, quiet, worker_process)


def execute_sweep(
    experiment: Experiment, name: str | None, quiet: bool = False, worker_process: WorkerProcess | None = None
) -> Results:
    from ..sweep.run import run_sweep  # slow to import, so invalid settings are rejected first

    result = run_sweep(experiment, name, quiet=quiet, worker_process=worker_process)
    if result.state == "failed":
        has_only_failures = experiment.sweep and all(trial["state"] == "failed" for trial in result.trials)
        outcome = ": every trial failed, the first with" if has_only_failures else " failed"
        raise SkysweepError(f"{result.name}{outcome}: {result.error}")
    return Results(result, experiment)


def _load_experiment(config: Config, overrides: Overrides, name: str | None) -> Experiment:
    """If the user's modules fail to import, a stored run called `name` provides its migrated copy of them."""
    try:
        return as_experiment(config, overrides)
    except SkysweepError:
        if not name or not (stored_code := sweep_storage() / name / CODE).list():
            raise
    with tempfile.TemporaryDirectory() as directory:
        use_stored_code(stored_code.get_local_copy(Path(directory, CODE)).parent, only_missing=True)
    return as_experiment(config, overrides, use_local_code=False)


def _reraise_signal(results: Results) -> Results:
    """The sweep caught the signal to shut down gracefully. The caller must not continue as if it had finished."""
    if results.record.signal:
        signal.raise_signal(results.record.signal)
    return results
