"""`skysweep sync`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from ....core.errors import SkysweepError
from ...progress import ProgressBar
from ..output import Result, add_json_option


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@add_json_option
def command(names: tuple[str, ...]) -> Result:
    """Send MLflow everything that it is missing of these sweeps or runs, by default of all that are not running.

    Example: skysweep sync smoke
    """
    from ...sweep import control
    from ...sweep.sync import sync_sweep
    from ...tracking.event_log import PARENT

    def sync_named_sweep(name: str) -> dict[str, Any]:
        status = sync_sweep(name, bar.show)
        run_id = status.run_ids.get(PARENT, status.run_ids.get("0"))
        deleted = [status.run_ids[key] for key in status.deleted]
        return {"name": name, "run_id": run_id, "runs": len(status.run_ids) - len(deleted), "deleted": deleted}

    with ProgressBar("Syncing") as bar:
        synced, errors = apply_to_each(names or control.list_idle_sweep_names(), sync_named_sweep)
    text = "\n".join([*map(_describe_result, synced), *errors]) or "Nothing to sync."
    return Result({"synced": synced, "errors": errors}, text, 1 if errors else 0)


def _describe_result(result: dict[str, Any]) -> str:
    runs = f"{result['runs']} runs under {result['run_id']}" if result["runs"] != 1 else f"the run {result['run_id']}"
    if result["deleted"]:
        skipped = f"{len(result['deleted'])} deleted, such as {result['deleted'][0]}"
        return f"{result['name']}: MLflow has {runs}, but not {skipped}; to complete one, restore it and sync again"
    return (
        f"{result['name']}: MLflow is up to date, with {runs}"
        if result["runs"]
        else f"{result['name']}: has no results yet"
    )


def apply_to_each[T](names: Sequence[str], function: Callable[[str], T]) -> tuple[list[T], list[str]]:
    """Return the results and the error messages of `function` for each name. Raise only if all calls fail."""
    results, errors = [], []
    for name in names:
        try:
            results.append(function(name))
        except SkysweepError as error:
            errors.append(str(error))
    if errors and not results:
        raise SkysweepError(errors[0] + (f" ({len(errors) - 1} more failed too)" if errors[1:] else ""))
    return results, errors
