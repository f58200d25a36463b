"""What a trained policy takes and gives, for the programs that run it without its config. Needs no torch."""

from collections.abc import Collection
from pathlib import Path

from ...core.formats import Format
from ...core.settings import Settings, validate
from ...envs.config.specs import Spec

FORMAT, MANIFEST = Format(3, "format_version"), "team.json"
ACTIONS, LOGITS, MEMORY, NEXT_MEMORY, UAV, PICTURES = "actions", "logits", "memory", "next_memory", "uav", "pictures"
_TAKEN = (ACTIONS, LOGITS, MEMORY, NEXT_MEMORY, UAV, PICTURES)
PAPER_INPUTS = {"image": "frames", "box": "boxes"}


def get_input_names(sensors: Collection[str]) -> dict[str, str]:
    """What each of a scenario's sensors is called as an input: as a rule, by its own name."""
    if set(sensors) == set(PAPER_INPUTS):
        return PAPER_INPUTS
    return {name: f"{name}_sensor" if name in _TAKEN else name for name in sensors}


class ArraySpec(Settings):
    """A `Spec` as it is stored."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    form: str = "vector"
    unit: str = ""

    @classmethod
    def of(cls, name: str, spec: Spec) -> ArraySpec:
        return cls(name=name, shape=spec.shape, dtype=spec.dtype, form=spec.form, unit=spec.unit)


class PolicySignature(Settings):
    """Shapes are those of one UAV at one step."""

    inputs: dict[str, ArraySpec]
    """By sensor, with the frames of an image stacked."""
    action: ArraySpec
    memory: int = 0
    """How many values the policy carries from one step to the next. They are zeros when a flight begins."""


def read_signature(model: Path) -> PolicySignature | None:
    """That of a team's directory, read without running any of the user's code. Format 1 stored none."""
    content = FORMAT.read(model / MANIFEST) if (model / MANIFEST).is_file() else {}
    return validate(PolicySignature, content["interface"], str(model / MANIFEST)) if "interface" in content else None
