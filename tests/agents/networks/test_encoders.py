import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.config.network import NetworkConfig
from skysweep.agents.networks.encoders import ImageEncoder, SetEncoder
from skysweep.envs.config.specs import Spec

SMALL = NetworkConfig(channels=(4, 4, 4))


@given(st.integers(1, 3), st.integers(23, 100), st.integers(23, 100))
def test_every_pixel_of_any_frame_reaches_the_network(planes, height, width):
    encoder = ImageEncoder(Spec((planes, height, width), "image"), SMALL)
    frames = torch.rand(2, planes, height, width, requires_grad=True)
    patches = encoder.prepare(frames)
    patches.sum().backward()
    assert frames.grad.min() > 0 and encoder(patches).shape == (2, 4)


def test_the_light_hardly_changes_what_the_network_gets():
    encoder = ImageEncoder(Spec((1, 84, 84), "image", "uint8"), SMALL)
    frames = torch.randint(90, (1, 1, 42, 42), dtype=torch.uint8).repeat_interleave(2, 2).repeat_interleave(2, 3)
    assert (encoder.prepare(frames) - encoder.prepare(frames * 2 + 30)).abs().max() < 0.03


@pytest.mark.parametrize("frames", [1, 2, 5])
def test_parallax_shows_what_moved_and_neither_a_busy_sky_nor_a_change_of_exposure(frames):
    network = SMALL.changed({"parallax": 3, "frames": frames})
    encoder = ImageEncoder(Spec((network.stacked, 84, 84), "image", "uint8"), network)
    sky = torch.randint(40, 200, (1, 1, 84, 84), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    stack = sky.repeat(1, network.stacked, 1, 1)
    stack[:, -4] += 20

    def find_moved_cells():
        edges = encoder.prepare(stack).view(7, 7, 4, frames + 1, 9)[:, :, :, -1]
        return edges.sum(dim=(2, 3)).nonzero().tolist()

    assert find_moved_cells() == []
    stack[:, -1, 12:24, 28:32] = 255
    assert find_moved_cells() == [[1, 2]]


def test_a_sets_order_and_empty_places_do_not_matter():
    few, many = (SetEncoder(Spec((members, 4), "set")) for members in (3, 5))
    many.load_state_dict(few.state_dict())
    members = torch.cat([torch.ones(2, 3, 1), torch.randn(2, 3, 3)], dim=2)
    padded = torch.cat([torch.zeros(2, 2, 4), members.flip(1)], dim=1)
    assert few(members).detach() == pytest.approx(many(padded).detach(), abs=1e-6)
    assert few(members).any()
