import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.config.network import NetworkConfig
from skysweep.agents.networks import cpu_kernels
from skysweep.agents.networks.layers import Linear, make_mlp
from skysweep.agents.networks.policy import Policy
from skysweep.agents.networks.recurrent import ResidualGru
from skysweep.agents.networks.stacked import PolicyStack
from skysweep.agents.ppo.adam import FlatAdam
from skysweep.agents.ppo.distributions import Gaussian
from skysweep.envs.config.specs import Spec

SPECS = {"image": Spec((4, 84, 84), "image", "uint8"), "radio": Spec((3, 8), "set"), "goal": Spec((4,))}


@given(st.integers(1, 3), st.sampled_from([1, 2, 37]), st.sampled_from([0, 3]))
def test_cpu_kernels_equal_the_torch_expressions(policy_count, row_count, parallax):
    torch.manual_seed(row_count)
    network = NetworkConfig(hidden=(16,), channels=(4, 6, 8), parallax=parallax)
    stack = PolicyStack([Policy(network, SPECS, Spec((3,))) for _ in range(policy_count)])
    observation = {name: torch.rand(policy_count * row_count, *spec.shape) for name, spec in SPECS.items()}
    observation["image"] = (observation["image"] * 255).byte()
    results = []
    for is_supported in (cpu_kernels.is_supported, lambda tensor: False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cpu_kernels, "is_supported", is_supported)
            head = stack.network(stack.network.prepare(observation))[0]
            results.append((head, stack.compute_gradients(head.sin().sum())))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@given(st.integers(1, 3), st.sampled_from([1, 37]), st.integers(1, 5))
def test_gaussian_kernel_equals_torchs_normal_distribution(policy_count, row_count, action_size):
    torch.manual_seed(row_count)
    mean, actions = torch.randn(2, policy_count, row_count, action_size)
    parameters = mean.requires_grad_(), torch.randn(policy_count, 1, action_size, requires_grad=True)
    ours = Gaussian(*parameters).compute_log_prob(actions)
    theirs = torch.distributions.Normal(mean, parameters[1].exp()).log_prob(actions).sum(dim=-1)
    weights = torch.randn_like(ours)
    results = [(log_probs, *torch.autograd.grad(log_probs, parameters, weights)) for log_probs in (ours, theirs)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@given(st.tuples(*[st.integers(1, 90)] * 3), st.integers(1, 400), st.sampled_from([None, 1, 7]))
def test_consecutive_layers_equal_torchs_across_blocks_of_rows(widths, set_count, member_count):
    torch.manual_seed(set_count)
    layers, rows = make_mlp(*widths), torch.randn(set_count * (member_count or 1), widths[0], requires_grad=True)
    member_weights, results = member_count and torch.rand(set_count, member_count), []
    for is_supported in (cpu_kernels.is_supported, lambda tensor: False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cpu_kernels, "is_supported", is_supported)
            outputs = layers(rows, member_weights)
            results.append((outputs, *torch.autograd.grad(outputs.square().sum(), [rows, *layers.parameters()])))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_dense_layer_refuses_rows_of_another_width():
    with pytest.raises(ValueError, match=r"expected 3 columns .* got the shape \(2, 4\)"):
        Linear(3, 5)(torch.ones(2, 4))


def test_gru_step_equals_torchs():
    layer, (features, state) = ResidualGru(5), torch.randn(2, 3, 5)
    torch.testing.assert_close(layer(features, state)[1], layer.gru(features[None], state[None])[0][0])


@pytest.mark.parametrize("uses_kernel", [False, True])
def test_adam_equals_torchs(uses_kernel, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "is_supported", lambda tensor: uses_kernel)
    ours, theirs = torch.ones(2, 3), torch.ones(2, 3)
    flat, stock = FlatAdam(ours), torch.optim.Adam([theirs], lr=0.01, eps=1e-5)
    flat.learning_rate.fill_(0.01)
    for gradient in torch.randn(20, 2, 3) * 1e-4:
        theirs.grad = gradient
        stock.step()
        flat.step(gradient)
    torch.testing.assert_close(ours, theirs)
