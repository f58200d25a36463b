import pytest
import torch

from skysweep.agents.ppo.gae import compute_advantages


def compute(valid, bootstraps):
    """Three rewards of 1, with the values 1, 2, 3 and 4, a discount of 0.5 and a lambda of 0.5."""
    columns = {"rewards": torch.ones(4), "values": torch.arange(1.0, 5)}
    columns |= {"valid": torch.tensor([*valid, 0]).bool(), "bootstraps": torch.tensor([*bootstraps, 0]).bool()}
    return compute_advantages(columns, 0.5, 0.5)[:3].tolist()


def test_rollout_end_bootstraps_from_the_last_observation():
    assert compute([1, 1, 1], [1, 1, 1]) == pytest.approx([1 + 0.25 * 0.5, 0.5, 0])


def test_termination_does_not_bootstrap():
    assert compute([1, 1, 0], [1, 0, 0]) == pytest.approx([1 + 0.25 * -1, -1, 0])


def test_truncation_bootstraps_from_the_final_observation():
    assert compute([1, 1, 0], [1, 1, 0]) == pytest.approx([1 + 0.25 * 0.5, 0.5, 0])


def test_invalid_step_stops_the_sum():
    assert compute([1, 0, 1], [1, 1, 0]) == pytest.approx([1, 0, -2])
