"""A network: a torch module from frames and boxes to features. skysweep adds the action and value heads."""

import torch
from torch import nn


class PooledTrunk(nn.Module):
    """Sees the frames at 21x21 pixels, with no convolutions."""

    def __init__(self, network):  # the config's `network` section
        super().__init__()
        width = network.hidden[0]
        self.image = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(network.frames * 21 * 21, 32), nn.ReLU())
        self.dense = nn.Sequential(nn.Linear(32 + 5, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())

    def forward(self, frames, boxes):  # (n, stacked, 84, 84) of uint8, and (n, 5)
        seen = boxes[:, 4:] > 0
        box = torch.cat([(boxes[:, :4] - 0.5) * 4 * seen, seen.float()], dim=1)
        return self.dense(torch.cat([self.image(frames.float() / 128 - 1), box], dim=1))
