import pytest

from skysweep.agents.trial import Surroundings
from skysweep.agents.trials import PpoTrial


@pytest.fixture(scope="session")
def tiny():
    return PpoTrial().changed(
        {
            "detector": "truth",
            "network": {"channels": [4, 6, 8], "hidden": [16]},
            "ppo": {"batch": 64, "minibatch": 32, "epochs": 2, "lr": 1e-3},
            "compute.worlds": 4,
            "evaluation": {"episodes": 4, "detector": "truth", "pictures": False},
            "stop.env_steps": 256,
        }
    )


@pytest.fixture
def trainer_for(tmp_path):
    trainers = []

    def make(config, **surroundings):
        trainers.append(config.trainer(Surroundings(tmp_path, **surroundings)))
        return trainers[-1]

    yield make
    for trainer in trainers:
        trainer.close()
