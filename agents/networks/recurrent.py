"""A recurrent layer."""

import torch
from torch import Tensor, nn

from .layers import apply_linear


class ResidualGru(nn.Module):
    """A GRU whose output is added to its input, so that a policy starts out as quick to learn as one without it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width)  # holds the parameters; it can neither be stacked nor reset in a sequence

    def forward(self, features: Tensor, state: Tensor, resets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the features of each row, and the last hidden state.

        Each row is one step from its own `state`. With `resets` (policies, time, n), the rows have that order and form
        sequences, `state` has a row for each sequence, and the state is zeroed before each step that is marked.
        """
        projected = apply_linear(features, self.gru.weight_ih_l0, self.gru.bias_ih_l0)  # type: ignore[arg-type]
        if resets is None:
            state = self._step(projected, state)
            return features + state, state
        states, keeps = [], (~resets).to(state.dtype).transpose(0, 1).reshape(resets.shape[1], -1, 1)
        for inputs, keep in zip(projected.view(*resets.shape, -1).unbind(1), keeps, strict=True):
            state = self._step(inputs.flatten(0, 1), state * keep)
            states.append(state.view(len(resets), -1, state.shape[1]))
        return features + torch.stack(states, dim=1).view_as(features), state

    def _step(self, projected: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * state.shape[1], state.shape[1]]
        recurrent = apply_linear(state, self.gru.weight_hh_l0, self.gru.bias_hh_l0)  # type: ignore[arg-type]
        (input_gates, input_new), (state_gates, state_new) = projected.split(sizes, 1), recurrent.split(sizes, 1)
        reset, update = (input_gates + state_gates).sigmoid().chunk(2, dim=1)
        return torch.lerp(torch.addcmul(input_new, reset, state_new).tanh(), state, update)
