import mlflow
import numpy as np
import pytest

from skysweep.agents.policies.team import Team
from skysweep.cluster.config import load_config
from skysweep.cluster.tracking.pyfunc import pack_team
from skysweep.core.errors import SkysweepError


def test_model_with_groups_predicts_for_each_group(tmp_path):
    overrides = ["scenario.groups.evader.network.memory=gru", "scenario.groups.evader.action=discrete"]
    team = Team(load_config("pursuit-evasion", [*overrides, "self_play=null"]).trial)
    team.save(tmp_path / "model")
    pack_team(tmp_path / "model", tmp_path / "packed")
    model, rng = mlflow.pyfunc.load_model(tmp_path / "packed"), np.random.default_rng(0)
    pursuers, evader = (
        {name: rng.random((3, *spec.shape), np.float32) for name, spec in team.get_signature(uav).inputs.items()}
        for uav in (0, 3)
    )
    np.testing.assert_allclose(model.predict(pursuers | {"uav": [0, 1, 2]}), team.step(0, pursuers)[0], atol=1e-6)
    memory = rng.random((3, team.get_signature(3).memory), np.float32)
    result = model.predict(evader | {"uav": 3, "memory": memory})
    for name, expected in zip(("actions", "next_memory"), team.step(3, evader, memory), strict=True):
        np.testing.assert_array_equal(result[name], expected, strict=True)
    with pytest.raises(SkysweepError, match="one group in each call, got those of pursuers, evader"):
        model.predict(pursuers | {"uav": [0, 1, 3]})
    with pytest.raises(SkysweepError, match="uav, lidar, position, velocity, sight, memory"):
        model.predict(pursuers | {"uav": 3})
