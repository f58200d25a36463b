import pytest
import torch

from skysweep.agents.detector.training.muon import compute_muon_update


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1), (24, 6)])
def test_updates_match_those_of_ultralytics_to_bfloat16_precision(shape):
    import skysweep.agents.detector.ultralytics_import  # noqa: F401  (keeps Ultralytics offline)

    muon_update = pytest.importorskip("ultralytics.optim.muon").muon_update
    momentum, expected_momentum = torch.zeros(2, *shape)
    for gradient in torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)):
        actual, expected = compute_muon_update(gradient, momentum), muon_update(gradient, expected_momentum, beta=0.9)
        assert (actual - expected).norm() < 0.05 * expected.norm()
    torch.testing.assert_close(momentum, expected_momentum)
