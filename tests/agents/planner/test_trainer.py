import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from skysweep.agents.planner.trials import DqnTrial, PlannerTrial
from skysweep.agents.planner.vin.weights import Weights
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.core.errors import SkysweepError

SMALL = PlannerTrial().changed(
    {
        "network.iterations": 10,
        "data": {"size": 8, "maps": 1200},
        "evaluation": {"maps": 200, "routes": 1},
        "optimiser.batch": 400,
        "stop.epochs": 4,
    }
)


@pytest.mark.slow
def test_training_converges_and_resumes_from_checkpoint(tmp_path):
    trainer = SMALL.trainer(Surroundings(tmp_path))
    progress = [trainer.step() for _ in range(3)]
    trainer.save(tmp_path)
    progress.append(trainer.step())
    assert [step.done for step in progress] == [False, False, False, True]
    assert trainer.finish(tmp_path).metrics[SMALL.final_metric] > 0.9
    assert all(np.isfinite(tensor).all() for tensor in Weights.load(tmp_path / "model").tensors.values())

    resumed = SMALL.trainer(Surroundings(tmp_path))
    resumed.load(tmp_path)
    assert resumed.step().metrics == pytest.approx(progress[-1].metrics, rel=1e-3)


def test_format_1_checkpoint_resumes_without_second_network(tmp_path):
    stored = Path(__file__).parents[2] / "stored" / "planner-checkpoint-1"
    config = PlannerTrial.from_stored(json.loads((stored / "config.json").read_text()), "config.json")
    trainer = config.trainer(Surroundings(tmp_path))
    trainer.load(stored)
    trainer.save(tmp_path)
    before, after = (load_file(directory / "state.safetensors") for directory in (stored, tmp_path))
    assert all(np.array_equal(after[name], before[name]) for name in before if not name.startswith("wide."))
    assert trainer.step().done


def test_the_shipped_configs_are_the_defaults_and_the_papers_tables():
    assert load_config("planner").trial == PlannerTrial()
    paper, dqn = load_config("planner-paper").trial, load_config("dqn").trial
    assert (paper.network.iterations, paper.network.hidden, paper.network.q_channels) == (20, 150, 10)
    assert (paper.optimiser.lr, paper.optimiser.batch, paper.stop.epochs) == (0.002, 128, 30)
    assert (dqn.size, dqn.epsilon, dqn.lr, dqn.batch) == (16, 0.1, 1e-4, 10)


def test_dqn_does_not_let_rllib_start_a_ray_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with pytest.raises(SkysweepError, match="needs Ray"):
        DqnTrial().trainer(Surroundings(tmp_path))
