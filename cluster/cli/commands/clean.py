"""`skysweep clean`."""

import dataclasses

import click

from ...progress import ProgressBar
from ..output import Result, add_json_option
from .sync import apply_to_each


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--unfinished", is_flag=True, help="Delete the named sweeps even if they have training left to do.")
@click.option("--use-this-store", is_flag=True, help="Accept an MLflow store that the sweep was not tracked in.")
@click.option("--dry-run", is_flag=True, help="Sync and verify, but delete nothing.")
@add_json_option
def command(names: tuple[str, ...], unfinished: bool, use_this_store: bool, dry_run: bool) -> Result:
    """Delete files that MLflow also stores, after verifying its copy.

    Without a NAME, this deletes replaced outputs, copies of fetched models and old Ray logs, and every sweep can still
    be resumed. With one, it deletes that sweep's or run's directory: MLflow keeps its results and models, but its
    checkpoints are lost.

    Example: skysweep clean smoke --dry-run
    """
    from rich.filesize import decimal

    from ...sweep import control
    from ...sweep.clean import Cleaner
    from ...tracking.client import get_tracking_uri
    from ...tracking.credentials import redact_credentials

    with ProgressBar("Syncing") as bar:
        cleaner = Cleaner(dry_run, bar.show, use_this_store)
        if names:
            freed, errors = apply_to_each(names, lambda name: cleaner.delete_sweep(name, unfinished))
        else:
            freed, errors = apply_to_each(control.list_idle_sweep_names(), cleaner.delete_replaced)
            freed += [cleaner.delete_fetched_models(), cleaner.delete_ray_logs()]
    freed = [result for result in freed if result.bytes or names]
    lines = [f"{'Would free' if dry_run else 'Freed'} {decimal(result.bytes)}: {result.what}" for result in freed]
    store = redact_credentials(get_tracking_uri())
    lines += [f"Verified against MLflow at {store}"] if names else []
    lines = (lines + errors) or ["Nothing to free."]
    if not names and control.list_sweep_names():
        lines.append("To delete an entire sweep that MLflow stores: skysweep clean NAME")
    data = {"freed": [dataclasses.asdict(result) for result in freed], "errors": errors, "dry_run": dry_run}
    data["tracking_uri"] = store
    return Result(data, "\n".join(lines), 1 if errors else 0)
