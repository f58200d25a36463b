"""A trained team as an MLflow pyfunc model without pickles. Registered models store this module's path."""

import importlib.metadata
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from ...agents.policies.signature import (
    ACTIONS,
    FORMAT,
    MANIFEST,
    MEMORY,
    NEXT_MEMORY,
    PAPER_INPUTS,
    PICTURES,
    UAV,
    ArraySpec,
    PolicySignature,
    read_signature,
)
from ...core.errors import SkysweepError
from ...envs.geometry.bounding_boxes import to_box_values

_MEMORY_KEY = "the memory"  # not a valid sensor name


def pack_team(model_directory: Path, output_directory: Path) -> None:
    """Save a run's `model_directory` as an MLflow model in `output_directory`, which must not exist."""
    scenario = FORMAT.read(model_directory / MANIFEST)["config"]["scenario"]
    # An MLflow model has one signature, so a model whose groups each have their own declares none.
    interface = None if len(scenario.get("groups", ())) > 1 else read_signature(model_directory)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        pyfunc.save_model(
            str(output_directory),
            loader_module=__name__,
            data_path=str(model_directory),
            signature=_build_signature(interface) if interface else None,
            metadata=interface.model_dump(mode="json") if interface else None,
            pip_requirements=[f"skysweep=={importlib.metadata.version('skysweep')}"],
        )


def _build_signature(interface: PolicySignature) -> ModelSignature:
    """MLflow has no optional tensors, so a model that takes either boxes or images declares only its outputs."""

    def to_tensor_spec(array: ArraySpec, name: str | None) -> TensorSpec:
        return TensorSpec(np.dtype(array.dtype), (-1, *array.shape), name)

    inputs = [
        to_tensor_spec(spec, spec.name)
        for spec in (ArraySpec(name=UAV, shape=(), dtype="int64"), *interface.inputs.values())
    ]
    outputs = [to_tensor_spec(interface.action, ACTIONS if interface.memory else None)]
    if interface.memory:
        memory = ArraySpec(name=MEMORY, shape=(interface.memory,), dtype="float32")
        inputs, outputs = [*inputs, to_tensor_spec(memory, MEMORY)], [*outputs, to_tensor_spec(memory, NEXT_MEMORY)]
    has_choice = any(spec.unit == "box" or spec.name == PAPER_INPUTS.get(k) for k, spec in interface.inputs.items())
    return ModelSignature(None if has_choice else Schema([*inputs]), Schema([*outputs]))


class RegisteredTeam:
    """The model implementation that `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, directory: Path) -> None:
        from ...agents.policies.team import DETECTOR, Team

        self.team = Team.load(directory)
        self._detector_directory = directory / DETECTOR
        self._detector: Any = None

    def predict(self, observation: Mapping[str, Any], params: Mapping[str, Any] | None = None) -> Any:
        """Return actions (n, ...) for `uav` (one index, or n) and an array (n, ...) for each sensor.

        A policy with memory also takes `memory` (n, width), and returns a mapping of `actions` and `next_memory`. The
        UAVs of one call belong to one group, whose sensors and action it uses.
        """
        first_uav = self._check_uavs(observation)
        signature = self.team.get_signature(first_uav)
        arrays, width = self._read_inputs(observation, signature), signature.memory
        if len(row_counts := {len(array) for array in arrays.values()} | ({np.size(observation[UAV])} - {1})) > 1:
            raise SkysweepError(f"predict: expected the same row count in all inputs, got {sorted(row_counts)}")
        uavs = np.broadcast_to(observation[UAV], row_counts.pop())
        actions = self.team.policy(first_uav).action.zeros(len(uavs))
        next_memory = np.zeros((len(uavs), width), np.float32)
        for uav in np.unique(uavs):
            uav_inputs = {name: array[uavs == uav] for name, array in arrays.items()}
            memory = uav_inputs.pop(_MEMORY_KEY, None)
            actions[uavs == uav], next_memory[uavs == uav] = self.team.step(int(uav), uav_inputs, memory)
        return {ACTIONS: actions, NEXT_MEMORY: next_memory} if width else actions

    def _check_uavs(self, observation: Mapping[str, Any]) -> int:
        """Return a UAV of the group that the call is for. Without `uav`, the first that has a policy."""
        indices, uav_count = np.unique(observation.get(UAV, [])).tolist(), len(self.team.policy_names)
        if not set(indices) <= set(range(uav_count)):
            raise SkysweepError(f"uav: expected indices from 0 to {uav_count - 1}, got {indices}")
        groups = [self.team.get_group(index) for index in indices]
        if len(names := list(dict.fromkeys(group.name for group in groups))) > 1:
            raise SkysweepError(f"uav: expected the UAVs of one group in each call, got those of {', '.join(names)}")
        if groups and groups[0].script:
            raise SkysweepError(f"uav: expected UAVs that have a policy, got {indices} of the scripted {names[0]}")
        return next(group.agents.start for group in groups or self.team.groups if not group.script)

    def _read_inputs(self, observation: Mapping[str, Any], signature: PolicySignature) -> dict[str, np.ndarray]:
        """Return the validated input arrays, keyed by sensor name."""
        expected, arrays = dict(signature.inputs), {}
        if signature.memory:
            expected[_MEMORY_KEY] = ArraySpec(name=MEMORY, shape=(signature.memory,), dtype="float32")
        names = [f"either {spec.name} or {PICTURES}" if spec.unit == "box" else spec.name for spec in expected.values()]
        for sensor, spec in expected.items():
            needs_detection = spec.unit == "box" and spec.name not in observation and PICTURES in observation
            if UAV not in observation or not (needs_detection or spec.name in observation):
                raise SkysweepError(
                    f"predict: expected a mapping with {UAV}, {', '.join(names)}; got {list(observation)}"
                )
            array = np.asarray(
                self._detect_boxes(observation[PICTURES]) if needs_detection else observation[spec.name], spec.dtype
            )
            if array.shape[1:] not in (spec.shape, spec.shape[spec.shape[:1] == (1,) :]):
                raise SkysweepError(
                    f"{spec.name}: expected n rows of the shape {spec.shape}, got the shape {array.shape}"
                )
            arrays[sensor] = array
        return arrays

    def _detect_boxes(self, images: Any) -> np.ndarray:
        from ...agents.detector.runtime import OnnxYolo

        if not self._detector_directory.is_dir():
            raise SkysweepError(f"{PICTURES}: this model was trained without YOLO and has no detector; pass boxes")
        self._detector = self._detector or OnnxYolo(self._detector_directory)
        return to_box_values(self._detector.boxes(np.asarray(images, np.uint8)))


def _load_pyfunc(directory: str) -> RegisteredTeam:
    return RegisteredTeam(Path(directory))
