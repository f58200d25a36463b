import torch

from skysweep.agents.policies.team import Team
from skysweep.agents.ppo.matches import combine_teams
from skysweep.cluster.config import load_config


def test_groups_keep_their_sensors_and_weights_but_not_their_own_rules():
    rules = load_config("pursuit-evasion").trial
    home = Team(rules.changed({"seed": 1, "network.hidden": [8], "scenario.mission.capture_m": 9}))
    evader = "scenario.groups.evader"
    away = Team(rules.changed({"seed": 2, f"{evader}.sensors.lidar.beams": 5, f"{evader}.max_speed_mps": [9, 9, 2]}))
    team = combine_teams(rules, {"pursuers": home, "evader": away})
    for index, source in enumerate([home, away]):
        assert torch.equal(team.stack_weights(team.groups[index]), source.stack_weights(source.groups[index]))
    assert team.config.scenario.mission == rules.scenario.mission
    assert team.groups[1].config.scenario.uavs.max_speed_mps == (5, 5, 2)
