"""The Muon update (Jordan et al., 2024) in float32.

Those of torch and Ultralytics multiply in bfloat16, which most CPUs emulate many times more slowly.
"""

import math

import torch

_NEWTON_SCHULZ_STEPS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315  # the authors' polynomial, which moves singular values towards 1
_MOMENTUM = 0.9


def compute_muon_update(gradient: torch.Tensor, momentum: torch.Tensor) -> torch.Tensor:
    """Advance `momentum` in place, and return the Nesterov step with its singular values made about equal."""
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    rows = gradient.lerp(momentum, _MOMENTUM).flatten(1)
    update = _orthogonalise(rows.T).T if len(rows) > rows.shape[1] else _orthogonalise(rows)
    return update.reshape(gradient.shape) * math.sqrt(max(1, gradient.shape[-2] / gradient.shape[-1]))


def _orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """`matrix` should have no more rows than columns, so that its Gram matrix is the smaller one."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR)
    return matrix
