"""`skysweep runs`."""

import click

from ..output import Result, add_json_option


@click.command()
@click.argument("sweep", required=False)
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many to list.")
@add_json_option
def command(sweep: str | None, limit: int) -> Result:
    """List the latest runs and sweeps in MLflow, or the trials of SWEEP.

    Example: skysweep runs smoke
    """
    from ...tracking.runs import list_runs

    runs = list_runs(sweep, limit)
    lines = [
        f"{run['run_id']}  {run['started']}  {run['status']:<8}  "
        f"{'-' if run['score'] is None else format(run['score'], '.4g'):>7}  {run['name']}  {run['setting']}".rstrip()
        for run in runs
    ]
    header = f"{'run':<32}  {'started':<19}  {'status':<8}  {'score':>7}  name"
    return Result({"runs": runs}, "\n".join([header, *lines]) if runs else "No runs yet. Try: skysweep train")
