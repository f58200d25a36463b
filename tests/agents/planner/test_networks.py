import json

import numpy as np
import pytest
import torch

from skysweep.agents.planner.config import Network
from skysweep.agents.planner.maps.problem_generator import generate_small_map, sample_problem
from skysweep.agents.planner.training.final_evaluation import evaluate_small_maps
from skysweep.agents.planner.vin.inference import run_network
from skysweep.agents.planner.vin.networks import ValueIterationNetwork
from skysweep.agents.planner.vin.weights import Weights
from skysweep.core.errors import SkysweepError

PAPER = Network(iterations=20, hidden=150, reward_channels=1, q_channels=10, transitions="free")


@pytest.mark.parametrize("config", [Network(), PAPER])
def test_the_compiled_network_equals_torch(config):
    torch.manual_seed(0)
    network, rng = ValueIterationNetwork(config), np.random.default_rng(0)
    torch.nn.init.normal_(network.transition, std=0.1)
    problem = sample_problem(generate_small_map(18, rng), rng)
    with torch.no_grad():
        scores, values = network(torch.tensor(problem.blocked[None]), torch.tensor(problem.distance[None] == 0))
    moves, compiled = run_network(network.weights(), problem.blocked, problem.goal)
    assert compiled == pytest.approx(values[0].numpy(), rel=1e-3, abs=1e-3)
    chosen = np.take_along_axis(scores[:, 0].numpy(), moves[None], 0)[0]
    assert chosen == pytest.approx(scores[:, 0].amax(0).numpy(), rel=1e-3, abs=1e-3)


def test_fused_layers_equal_original_layers():
    local, image = ValueIterationNetwork(PAPER), torch.rand(1, 2, 8, 8)
    folded = local.get_tensors()
    found = torch.nn.functional.conv2d(image, folded["reward"].view(-1, 2, 3, 3), folded["reward_bias"])
    assert torch.allclose(found, local.reward(local.hidden(image)), atol=1e-5)


@pytest.mark.parametrize("walls", [False, True])
def test_shipped_network_solves_unseen_maps_and_random_network_fails(walls):
    rng, weights = np.random.default_rng(77), Weights.load()
    assert evaluate_small_maps(weights, 16, 600, walls, rng) >= 0.995
    assert evaluate_small_maps(weights.with_random_values(rng), 16, 200, walls, rng) < 0.1


def test_newer_corrupt_or_missing_weights_are_rejected(tmp_path):
    with pytest.raises(SkysweepError, match="contains no planner weights"):
        Weights.load(tmp_path)
    shipped = Weights.load()
    Weights(shipped.tensors | {"head": np.zeros((8, 3), np.float32)}, 40).save(tmp_path)
    with pytest.raises(SkysweepError, match="head: expected shape"):
        Weights.load(tmp_path)
    (tmp_path / "planner.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(SkysweepError, match="format 99"):
        Weights.load(tmp_path)
