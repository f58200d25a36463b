"""A torch optimiser's state as named tensors, for checkpoints without pickles."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor
from torch.optim import Optimizer


def get_named_moments(optimiser: Optimizer, prefix: str) -> dict[str, Tensor]:
    """Keyed `<prefix>/<parameter's index>/<moment>`."""
    state = optimiser.state_dict()["state"]
    return {f"{prefix}/{index}/{key}": value.contiguous() for index in state for key, value in state[index].items()}


def load_moments(optimiser: Optimizer, prefix: str, tensors: Mapping[str, Tensor]) -> None:
    """Other tensors are ignored, and the optimiser keeps its own settings."""
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, value in tensors.items():
        match name.split("/"):
            case [owner, index, key] if owner == prefix:
                state[int(index)][key] = value.clone()
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
