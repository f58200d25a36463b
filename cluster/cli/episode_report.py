"""Result reporting for episodes that external controllers run."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from .output import Result

if TYPE_CHECKING:
    from ...envs.scene.scenario import Scenario
    from ...envs.task.batched_env import Episode

seed_option: Callable[..., Any] = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed of the episode sequence."
)


def score_episodes(scenario: Scenario, episodes: Iterable[Episode]) -> Result:
    """Print each episode's termination reasons as it ends, and return the success rate."""
    from ...envs.scene.task_config import TaskConfig

    names, outcomes, successes = TaskConfig(scenario).outcomes().names, [], 0
    for episode in episodes:
        outcomes.append([names[outcome] for outcome in episode.outcomes])
        successes += episode.success
        click.echo(f"episode {len(outcomes)}: {', '.join(outcomes[-1])}", err=True)
    rate = successes / len(outcomes) if outcomes else None
    data = {"success_rate": rate, "successes": successes, "episodes": len(outcomes), "outcomes": outcomes}
    return Result(data, f"{scenario.name}: the team succeeded in {successes} of {len(outcomes)} episodes")
