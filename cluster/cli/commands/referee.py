"""`skysweep scenario referee`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from ..episode_report import score_episodes, seed_option
from ..output import Result, add_json_option

if TYPE_CHECKING:
    from ....envs.task.batched_env import Episode


@click.command()
@click.argument("name", metavar="SCENARIO")
@click.argument("overrides", nargs=-1, metavar="[airsim.KEY=VALUE]...")
@click.option("--address", default="127.0.0.1:41451", show_default=True, help="host:port of a running AirSim.")
@click.option("--episodes", type=click.IntRange(1, 100_000), default=10, show_default=True, help="Episode count.")
@seed_option
@add_json_option
def referee(name: str, overrides: tuple[str, ...], address: str, episodes: int, seed: int) -> Result:
    """Set up and score episodes in a free-running AirSim, whose UAVs are flown by `skysweep fly` or your own code.

    Example: skysweep scenario referee three-gaps --episodes 30
    """
    from ....agents.seeding import SeedNamespace, make_episode_seeds
    from ....envs.adapters.external_evaluation import iter_refereed_episodes
    from ....envs.scene.scenario import load_scenario
    from .sim import parse_airsim_config

    scenario, gaps_s = load_scenario(name), []

    def iter_episodes() -> Iterable[Episode]:
        seeds = make_episode_seeds(SeedNamespace.EVALUATION, seed, episodes)
        for episode, gap_s in iter_refereed_episodes(scenario, address, parse_airsim_config(overrides), seeds):
            gaps_s.append(gap_s)
            yield episode

    score = score_episodes(scenario, iter_episodes())
    if max(gaps_s) > scenario.step_s:
        warning = f"the referee lagged: state samples were up to {max(gaps_s):.1f} s apart; lower ClockSpeed"
        click.echo(f"warning: {warning}", err=True)
    return Result(score.data | {"longest_gap_s": max(gaps_s)}, score.text)
