"""The weights with which a trial starts."""

from ..config.rl_trial import RlTrialConfig
from ..trial import Surroundings
from .team import Team


def make_initial_team[C: RlTrialConfig](config: C, surroundings: Surroundings) -> Team[C]:
    """Return a team with random weights, except those of `start_from` and of each frozen group's run."""
    team = Team(config)
    if config.start_from:
        trained = [group.name for group in team.groups if group.is_trained]
        team.copy_weights_from(Team.load(surroundings.inputs[config.start_from], as_start=True), trained)
    for group in team.groups:
        if group.frozen_run:
            team.copy_weights_from(Team.load(surroundings.inputs[group.frozen_run], as_start=True), [group.name])
    return team
