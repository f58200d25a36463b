"""Exporting a policy to ONNX and verifying the graph against torch."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...core.errors import SkysweepError
from ...envs.config.specs import Spec
from ..networks.policy import Policy
from ..policies.signature import ACTIONS, LOGITS, MEMORY, NEXT_MEMORY, PolicySignature
from .onboard.bundle import POLICY
from .onboard.pilot import OnnxPolicy

TOLERANCE = 1e-4
_PROBES = 64
Arrays = dict[str, NDArray[Any]]


class _Actor(nn.Module):
    """The exported module. Its inputs are one array per sensor, then the recurrent state if there is one."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.outputs = [ACTIONS, *[LOGITS] * bool(policy.action.choices), *[NEXT_MEMORY] * bool(policy.memory)]

    def forward(self, arrays: list[Tensor]) -> tuple[Tensor, ...]:
        inputs = self.policy.prepare(dict(zip(self.policy.specs, arrays, strict=False)))
        head, _, memory = self.policy(inputs, arrays[-1] if self.policy.memory else None)
        outputs = {ACTIONS: self.policy.get_deterministic_action(head), LOGITS: head, NEXT_MEMORY: memory}
        return tuple(outputs[name] for name in self.outputs)


def write_policy(policy: Policy, interface: PolicySignature, directory: Path) -> float:
    """Write the graph into `directory`, and return the maximum absolute error of its outputs against torch.

    Tracing takes a fraction of the newer exporter's time, but does not support every operator of a custom trunk.
    """
    actor, rng = _Actor(policy).eval(), np.random.default_rng(0)
    probes = {interface.inputs[name].name: _sample_probes(spec, rng) for name, spec in policy.specs.items()}
    if interface.memory:
        probes[MEMORY] = _sample_probes(Spec((interface.memory,), low=-1, high=1), rng)
    for dynamo in (False, True):
        try:
            _write_graph(actor, _slice_rows(probes, slice(2)), directory / POLICY, dynamo)
            error = _compute_max_error(actor, OnnxPolicy(directory), probes)
        except Exception as exception:  # of a user's trunk, or of either exporter
            cause = f"cannot be written as ONNX ({str(exception.__cause__ or exception).strip().splitlines()[0]:.200})"
            continue
        if error <= TOLERANCE:
            return error
        cause = f"differs from torch by {error:.2g} as ONNX, expected at most {TOLERANCE:g}"
    raise SkysweepError(
        f"the policy of {directory.name} {cause}; keep `forward` to torch operations that neither draw random numbers "
        "nor branch on a tensor's values"
    )


def _sample_probes(spec: Spec, rng: np.random.Generator) -> NDArray[Any]:
    """Return random inputs within `spec.scale`. A quarter of the rows are zeros, as for an empty reading."""
    scale = np.array(spec.scale)
    values = rng.uniform(np.maximum(spec.low, -scale), np.minimum(spec.high, scale), (_PROBES, *spec.shape))
    if spec.form == "set":
        values[..., 0] = 1
    values[rng.random(values.shape[: 1 + (spec.form == "set")]) < 0.25] = 0
    return values.astype(spec.dtype)


def _slice_rows(arrays: Arrays, rows: slice) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def _to_tensors(arrays: Arrays) -> list[Tensor]:
    return [torch.tensor(array) for array in arrays.values()]


def _compute_max_error(actor: _Actor, graph: OnnxPolicy, probes: Arrays) -> float:
    """Compare the full batch and each single row. A discrete action is compared by its logits, which may tie."""
    errors = []
    for batch in (probes, *(_slice_rows(probes, slice(row, row + 1)) for row in range(_PROBES))):
        with torch.no_grad():
            expected, actual = dict(zip(actor.outputs, actor(_to_tensors(batch)), strict=True)), graph(batch)
        errors += [np.abs(actual[k] - v.numpy()).max() for k, v in expected.items() if v.is_floating_point()]
    return float(np.max(errors))


def _write_graph(actor: _Actor, example: Arrays, path: Path, dynamo: bool) -> None:
    batch_axes: dict[str, Any] = {"dynamic_axes": {name: {0: "n"} for name in (*example, *actor.outputs)}}
    if dynamo:
        batch_axes = {"dynamic_shapes": ([{0: "n"}] * len(example),)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            actor,
            (_to_tensors(example),),
            path,
            input_names=list(example),
            output_names=actor.outputs,
            opset_version=18,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **batch_axes,
        )
