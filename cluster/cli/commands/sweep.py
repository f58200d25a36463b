"""`skysweep sweep`."""

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from ..output import Result, add_json_option, trust_code_option
from .train import format_tracking_hint, get_exit_code

if TYPE_CHECKING:
    from ...sweep.run import SweepResult

_MAX_LEADERBOARD_ROWS = 10


@click.command()
@click.argument("config")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--name", help="By default, the config's. The same name again resumes or extends the sweep.")
@click.option("--dry-run", is_flag=True, help="Print the trials and their resources without running them.")
@trust_code_option
@add_json_option
def command(config: str, overrides: tuple[str, ...], name: str | None, dry_run: bool) -> Result:
    """Run or resume a hyperparameter sweep. CONFIG is a path or a shipped name.

    Example: skysweep sweep smoke --name first sweep.seeds=3
    """
    from ...api.training import execute_sweep, load_sweep
    from ...sweep.plan import plan_sweep

    experiment = load_sweep(config, overrides, name)
    if dry_run:
        plan = plan_sweep(experiment)
        return Result(plan, _format_plan(plan))
    result = execute_sweep(experiment, name).record
    return Result(dataclasses.asdict(result), _format_result(result), get_exit_code(result))


def _format_plan(plan: dict[str, Any]) -> str:
    from ...sweep.resources import format_resources

    lines = [
        f"{trial['trial']:>5}  seed {trial['seed']}  {trial['steps']:,} steps  "
        f"{format_resources(trial['resources'])}  {trial['setting']}"
        for trial in plan["trials"]
    ]
    lines.append(f"{plan['total'] or 'As many as the budget allows of these'} trials, {plan['concurrency']} at once")
    if plan["learns"]:
        lines.append("The search is adaptive, so only the first settings will be these.")
    elif plan["search"] not in ("grid", "random"):
        lines.append("With all trials running concurrently the search has no results to use; lower sweep.concurrency.")
    return "\n".join(lines)


def _format_result(result: SweepResult) -> str:
    from ...sweep.recording.summary import describe_confirmation, describe_leaderboard, format_interval

    counts = ", ".join(
        f"{count} {state}" for state, count in Counter(trial["state"] for trial in result.trials).items()
    )
    lines = [f"{result.name}: {result.state}; {counts}"]
    metric = result.best["metric"] if result.best else ""
    width = max(len(metric), 17)
    if result.leaderboard:
        lines.append(f"{'rank':>4}  {metric:>{width}}  {'95% interval':>18}  seeds  setting")
    for row in result.leaderboard[:_MAX_LEADERBOARD_ROWS]:
        interval = format_interval(row["interval"]) or "-"
        mean = f"{row['mean']:>{width}.4g}"
        lines.append(f"{row['rank']:>4}  {mean}  {interval:>18}  {row['seeds']:>5}  {row['setting']}")
    if result.best:
        lines += filter(None, [describe_leaderboard(result.leaderboard), describe_confirmation(result.best)])
    if result.state != "finished":
        lines.append("Run the same command again to resume.")
    return "\n".join([*lines, format_tracking_hint(result, result.parent_run_id)])
