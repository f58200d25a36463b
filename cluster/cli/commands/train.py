"""`skysweep train`."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ...sweep.execution.worker_process import WorkerProcess
from ..output import Result, add_json_option, trust_code_option

if TYPE_CHECKING:
    from ...sweep.run import SweepResult


@click.command()
@click.argument("words", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
@click.option("--name", help="The run's name. The same name again resumes it.")
@trust_code_option
@add_json_option
def command(words: tuple[str, ...], name: str | None) -> Result:
    """Train one team, then evaluate it. CONFIG is a path or a shipped name, by default `quick`.

    Example: skysweep train quick seed=1 stop.env_steps=50000
    """
    with contextlib.closing(WorkerProcess()) as worker_process:  # it imports while the config is loaded
        return train_single_trial(*split_arguments(words, "quick"), name, worker_process)


def split_arguments(words: tuple[str, ...], default: str) -> tuple[str, tuple[str, ...]]:
    """Return the config name or path, or `default` if it is omitted, and the `key=value` arguments after it."""
    is_named = words and ("=" not in words[0] or os.path.exists(words[0]))  # `Path.exists` raises for a long name
    return (words[0], words[1:]) if is_named else (default, words)


def train_single_trial(
    config_name: str,
    overrides: Sequence[str] = (),
    name: str | None = None,
    worker_process: WorkerProcess | None = None,
) -> Result:
    """Train one trial of any kind. The result has `run_id`, `name`, `status` and the trainer's own report."""
    from ...api.training import execute_single_run

    results = execute_single_run(config_name, overrides, name, worker_process=worker_process)
    result, name, trial = results.record, results.name, results.record.trials[0]
    data = {"run_id": trial["run_id"], "name": name, "status": trial["status"], "tracking_error": result.tracking_error}
    if trial["state"] != "finished":
        resume_command = shlex.join(["skysweep", "train", config_name, *overrides, "--name", name])
        return Result(data, f"Stopped at step {trial['steps']:,}. To resume: {resume_command}", get_exit_code(result))
    metric, score = results.config.final_metric, trial["score"]
    summary = results.report()
    lines = [f"{name}: trained for {trial['steps']:,} steps"]
    lines += results.config.describe(summary) or ([] if score is None else [f"{metric}: {score:.4g}"])
    lines += [f"Model and pictures: {result.storage}/{trial['output']}", format_tracking_hint(result, trial["run_id"])]
    return Result(summary | data, "\n".join(lines))


def format_tracking_hint(result: SweepResult, run_id: str | None) -> str:
    from ...tracking.client import format_runs_url, get_tracking_uri, is_server

    if result.tracking_error:
        return f"{result.tracking_error}\nNothing is lost. When it is reachable again, run: skysweep sync {result.name}"
    if is_server(uri := get_tracking_uri()):
        return f"MLflow: {format_runs_url(uri, result.experiment_id, run_id)}"
    return f"MLflow run {run_id}. To see it: skysweep ui"


def get_exit_code(result: SweepResult) -> int:
    """A stopped sweep exits with 0, because its job would otherwise be restarted."""
    return 128 + (result.signal or 0) if result.state == "interrupted" else 0
