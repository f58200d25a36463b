import pytest
import torch

from skysweep.agents.networks.convolutions import Convolutions
from skysweep.agents.networks.patches import find_distinct_patches


def compute_output_and_gradients(layers, function, frames):
    layers.zero_grad()
    output = function(frames)
    (output * torch.linspace(-1, 1, output.numel()).view_as(output)).sum().backward()
    return [output.detach(), *(parameter.grad.clone() for parameter in layers.parameters())]


def run_both_implementations(stacked, channels, n, dtype, noise_fraction=1):
    torch.manual_seed(0)
    layers, frames = Convolutions(stacked, channels), torch.randint(256, (n, stacked, 84, 84), dtype=torch.uint8)
    frames[torch.rand(frames.shape) > noise_fraction] = 90
    layers.dtype = dtype
    fast, plain = (compute_output_and_gradients(layers, way, frames) for way in (layers, layers.run_conv2d))
    return zip(fast, plain, strict=True)


@pytest.mark.parametrize(("stacked", "channels", "n"), [(1, (84, 42, 21), 45), (3, (5, 7, 9), 4), (1, (16, 32, 64), 1)])
@pytest.mark.parametrize("noise_fraction", [0, 0.03, 1])
def test_the_fast_layers_equal_conv2d_in_output_and_gradient(stacked, channels, n, noise_fraction):
    for fast, plain in run_both_implementations(stacked, channels, n, torch.float32, noise_fraction):
        assert plain.any()
        assert (fast - plain).norm() <= 1e-3 * plain.norm()  # a ReLU at its very edge may fall either way


def test_bfloat16_stays_close():
    for fast, plain in run_both_implementations(1, (16, 32, 64), 8, torch.bfloat16):
        assert torch.cosine_similarity(fast.flatten(), plain.flatten(), dim=0) > 0.98


def test_repeated_frames_add_no_patch():
    frames = torch.randint(256, (2, 3, 84, 84), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    patches, indices = find_distinct_patches(frames.repeat(4, 1, 1, 1))
    assert (patches.shape, indices.shape) == ((16, 2 * 25, 48), (16, 8 * 25))
