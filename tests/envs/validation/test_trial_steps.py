import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import TaskConfig
from skysweep.envs.validation.trial_steps import check_custom_components

SOURCE = """
from skysweep.envs.missions import Ending

class FailsAtTimeLimit(Ending):
    def __call__(self, state):
        assert (state.steps < state.site.max_steps).all(), "reached the time limit"
        return state.steps < 0
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["warehouse", "swarm", "search", "follow", "race", "pursuit-evasion"])
def test_custom_term_runs_up_to_the_time_limit_in_each_mission(name, tmp_path, monkeypatch):
    (tmp_path / "time_limit_terms.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    scenario = load_scenario(name).changed({"endings.fails": "time_limit_terms:FailsAtTimeLimit"})
    with pytest.raises(SkysweepError, match="reached the time limit"):
        check_custom_components(TaskConfig(scenario))
