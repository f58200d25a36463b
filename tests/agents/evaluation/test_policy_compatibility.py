"""Stored weights are refused where they would load, but their inputs or outputs would mean something else."""

import pytest

import skysweep
from skysweep.core.errors import SkysweepError

GROUPS = {
    "scenario.uavs": {"starts": [[0, -4, 5], [0, 4, 5]]},
    "scenario.mission.goals": [[18, -4, 5], [18, 4, 5]],
    "scenario.groups": {"west": {}, "east": {}},
}
OTHER_FRAME = {"scenario.groups.east.action": {"kind": "velocity", "frame": "world"}}


@pytest.mark.parametrize("source", [{"start_from": "stored"}, {"scenario.groups.east.policy": "run:stored"}])
def test_training_rejects_a_run_whose_group_has_another_action(make_team, tmp_path, source):
    (team := make_team(GROUPS)).save(tmp_path)
    config = team.config.changed(source)
    config.check({"stored": tmp_path})
    with pytest.raises(SkysweepError, match=r"group east: that run has another scenario\.action"):
        config.changed(OTHER_FRAME).check({"stored": tmp_path})


def test_evaluation_rejects_a_change_to_a_groups_action(make_team):
    with pytest.raises(SkysweepError, match=r"group east: that run has another scenario\.action"):
        skysweep.evaluate(make_team(GROUPS), OTHER_FRAME, episodes=1, quiet=True)
