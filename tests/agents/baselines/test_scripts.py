import pytest

from skysweep.agents.evaluation.rollouts import Perturbation, evaluate
from skysweep.agents.policies.team import Team
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.core.errors import SkysweepError


@pytest.mark.parametrize(
    ("mission", "script", "episodes", "sensor"),
    [("search", "lanes", 20, "box"), ("follow", "pursuit", 10, "box"), ("swarm", "velocity-obstacles", 2, "radio")],
)
def test_a_script_flies_its_mission_by_what_it_senses(mission, script, episodes, sensor, tmp_path):
    config = load_config(mission, [f"script={script}", "detector=truth"]).trial
    with_it, without_it = (
        evaluate(Team(config), config, Surroundings(tmp_path), range(episodes), Perturbation(without=without)).scores
        for without in ((), (sensor,))
    )
    assert with_it["success_rate"] >= 0.9 and without_it["success_rate"] <= 0.35


def test_a_script_is_a_trial_that_is_stored_and_scored_again_but_has_no_network(tmp_path):
    changes = ["script=velocity-obstacles", "scenario.mission.uavs=8", "evaluation.episodes=2"]
    config, surroundings = load_config("swarm", changes).trial, Surroundings(tmp_path)
    trainer = config.trainer(surroundings)
    progress = trainer.step()
    assert progress.done and progress.steps == config.total_steps
    assert trainer.finish(tmp_path).metrics[config.final_metric] == 1
    assert config.evaluate_again(tmp_path / "model", surroundings).metrics[config.final_metric] == 1
    with pytest.raises(SkysweepError, match="has no network"):
        Team.load(tmp_path / "model").policy(0)


def test_a_script_refuses_a_scenario_that_lacks_what_it_reads():
    with pytest.raises(SkysweepError, match=r"pursuit needs scenario\.sensors\.box"):
        load_config("forest", ["script=pursuit"])
