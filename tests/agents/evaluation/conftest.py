import pytest
import torch

from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial

# Flying due north, a UAV hits the wall if it starts west of 0, which half of the episodes do.
WALL = {
    "name": "wall",
    "step_s": 0.25,
    "max_steps": 30,
    "bounds": {"north": [-10, 30], "east": [-20, 20], "altitude": [0, 12]},
    "uavs": {"starts": [[0, 0, 5]], "spread": [0, 2, 0]},
    "mission": {"kind": "goal", "goals": [[18, 0, 5]], "arrival_m": 3},
    "sensors": {"depth": {"width": 8, "height": 4, "noise": 0.05}, "goal": {}},
    "action": {"kind": "velocity", "frame": "heading"},
    "obstacles": [{"at": [10, -5.35], "size": [1, 10, 10]}],
}


@pytest.fixture(scope="session")
def make_team():
    def make(changes=None, action=(1, 0, 0), value=0.5):
        """Return a team in `WALL` whose policies give a constant action and value."""
        team = Team(PpoTrial().changed({"scenario": WALL, "network.hidden": [4]}).changed(changes or {}))
        for policy in team.policies.values():
            for layer, bias in ((policy.mean, action), (policy.value, [value])):
                layer.weight.data.zero_()
                layer.bias.data = torch.tensor(bias, dtype=torch.float32)
        return team

    return make
