"""The `curriculum` section of a config."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field, JsonValue, field_validator

from ...core.settings import Settings


class CurriculumConfig(Settings):
    """Training moves through levels, from the values in `start` to the config's own. Evaluation uses the latter."""

    start: dict[str, JsonValue] = Field(min_length=1)
    """The first level's numbers, by dotted keys under `scenario` or `reward`."""
    end: dict[str, JsonValue] = Field(default_factory=dict)
    """The last level's, for those keys of `start` that are not to end at the config's own value."""
    by: Literal["steps", "success"] = "steps"
    """Whether levels follow a schedule, or the measured `train/success_rate`."""
    levels: int = Field(8, ge=2, le=100)
    """How many levels there are, evenly spaced. Running episodes are cut short at each change."""
    until: float = Field(0.6, gt=0, le=1)
    """With `by: steps`, the last level starts at this fraction of the run."""
    success_rate: float = Field(0.8, gt=0, le=1)
    """With `by: success`, the next level starts when the present one has this success rate."""

    @field_validator("start", "end")
    @classmethod
    def _flatten_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        flat = dict(_iter_leaves(values))
        for key in flat:
            if key.split(".")[0] not in ("scenario", "reward"):
                raise ValueError(f"expected a key under `scenario` or `reward`, got {key!r}")
        return flat

    def get_scheduled_level(self, progress: float) -> int:
        """Return the level at `progress`, the fraction of the run that is done."""
        return min(int(progress / self.until * (self.levels - 1)), self.levels - 1)

    def compute_values(self, level: int, final_values: Mapping[str, Any]) -> dict[str, Any]:
        """Return each key's value at `level`, given the config's own values."""
        fraction = min(level / (self.levels - 1), 1)
        return {
            key: _interpolate(key, start, self.end.get(key, final_values[key]), final_values[key], fraction)
            for key, start in self.start.items()
        }


def _iter_leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _iter_leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _interpolate(key: str, start: Any, end: Any, template: Any, fraction: float) -> Any:
    if isinstance(template, list) and isinstance(start, list) and isinstance(end, list):
        if len(start) == len(end) == len(template):
            return [_interpolate(key, *values, fraction) for values in zip(start, end, template, strict=True)]
    elif all(type(value) in (int, float) for value in (start, end, template)):
        value = start + (end - start) * fraction
        return round(value) if type(template) is int else value
    raise ValueError(f"curriculum.start.{key}: expected numbers in the form of {template!r}, got {start!r} and {end!r}")
