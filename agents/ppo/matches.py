"""A match between two trained teams of an opposed mission."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ...core.settings import validate
from ...envs.task.batched_env import Seed
from ..config.ppo import FfPpoConfig
from ..evaluation.rollouts import evaluate
from ..policies.team import Team
from ..trial import Surroundings


def play_match(rules: FfPpoConfig, home: Team, away: Team, context: Surroundings, seeds: Sequence[Seed]) -> float:
    """Return the win rate of `home`, which flies the first trained group of `rules`, while `away` flies the others.

    An episode in which both sides succeed, or neither, counts as half a win.
    """
    home_group, *away_groups = (group.name for group in rules.policy_groups if group.is_trained)
    team = combine_teams(rules, {name: home if name == home_group else away for name in rules.scenario.groups})
    scores = evaluate(
        team, team.config.get_evaluation_config().with_local_inputs(context.inputs), context, seeds
    ).scores
    home_rate, *away_rates = (scores[f"group/{name}/success_rate"] for name in (home_group, *away_groups))
    return (1 + home_rate - fmean(away_rates)) / 2


def combine_teams(rules: FfPpoConfig, sources: dict[str, Team]) -> Team[FfPpoConfig]:
    """Return a team in the scenario of `rules`. Each group has the sensors, action and policies of its source."""
    data: dict[str, Any] = rules.model_dump(mode="json") | {"self_play": None, "curriculum": None}
    for name, source in sources.items():
        config = next(group.config for group in source.groups if group.name == name)
        own_fields = config.scenario.groups[name].model_dump(mode="json", include={"sensors", "action", "policy"})
        data["scenario"]["groups"][name] |= own_fields | {"network": config.network.model_dump(mode="json")}
    team = Team(validate(type(rules), data, "tournament"))
    for name, source in sources.items():
        team.copy_weights_from(source, [name])
    return team
