"""A loaded config: the base trial's settings and the sweep over them."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...agents.config.ppo import FfPpoConfig
from ...agents.trial import TrialConfig
from ...core.settings import Settings, validate
from .dotted_keys import flatten_keys, merge_nested
from .objective import Objective
from .sweep import SINGLE_RUN_KEYS, VARIANT, RangeConfig, SweepSettings

USER_OVERRIDES_KEY = "$own"  # holds `Experiment.user_overrides` in a submitted job's config


class UserOverrides(Settings):
    """The values that the user set, as opposed to defaults and shipped configs."""

    files: list[dict[str, Any]]
    overrides: dict[str, Any]
    shipped_config: str | None = None
    """The name of the shipped config that the files extend."""

    def list_keys(self) -> list[str]:
        """Return the dotted keys that are set, in ascending order of precedence."""
        return [key for changes in (*self.files, self.overrides) for key in flatten_keys(changes)]


@dataclass(frozen=True)
class Experiment:
    name: str
    kind: str
    trial: TrialConfig  # before the sweep's changes
    sweep: SweepSettings | None = None
    single_run: SweepSettings | None = None  # the execution settings of a run that is not a sweep
    user_overrides: UserOverrides | None = dataclasses.field(default=None, compare=False)  # set by `load_config`

    @property
    def settings(self) -> SweepSettings:
        return self.sweep or self.single_run or SweepSettings()

    @property
    def has_tournament(self) -> bool:
        """Whether this is a sweep in which two or more groups learn by self-play, and that names no metric."""
        trial = self.trial
        if not (self.sweep and not self.sweep.metric and isinstance(trial, FfPpoConfig) and trial.self_play):
            return False
        return sum(group.is_trained for group in trial.policy_groups) > 1

    @property
    def objective(self) -> Objective:
        if self.has_tournament:  # a success rate against a trial's own opponent does not compare trials
            return Objective("eval/reference_success_rate", "train/reference_success_rate")
        return Objective.from_config(self.trial, self.settings)

    def as_single_run(self) -> Experiment:
        """Return a single run if the `sweep` section sets only `SINGLE_RUN_KEYS`, and otherwise this experiment."""
        keys = self.sweep.model_fields_set if self.sweep else set()
        is_single_run = keys and keys.issubset(SINGLE_RUN_KEYS)
        return dataclasses.replace(self, sweep=None, single_run=self.sweep) if is_single_run else self

    def dump(self) -> dict[str, Any]:
        """Return JSON data for `load_config` that depends on no file except `inputs`."""
        sweep = {"sweep": self.sweep.model_dump(mode="json")} if self.sweep else {}
        return self.trial.model_dump(mode="json") | {"kind": self.kind} | sweep

    def dump_for_job(self) -> dict[str, Any]:
        """Return `dump()` with `user_overrides`, which a job needs to resume a sweep of another release."""
        overrides = self.user_overrides
        return self.dump() | ({USER_OVERRIDES_KEY: overrides.model_dump(mode="json")} if overrides else {})

    def configure(self, values: Mapping[str, Any], seed_offset: int = 0) -> TrialConfig:
        """Return one trial's config. `values` has a value for each dimension of the sweep."""
        data = self.trial.model_dump(mode="json")
        variant = self.sweep.variants[values[VARIANT]] if self.sweep and VARIANT in values else {}
        for key, value in [*variant.items(), *values.items()]:
            if key != VARIANT:
                merge_nested(data, key.split("."), value)
        if isinstance(data["seed"], int):
            data["seed"] += seed_offset
        return validate(type(self.trial), data, "sweep")

    def iter_corner_values(self) -> Iterator[dict[str, Any]]:
        """Yield settings that together cover, in every variant, each listed value and both bounds of each range."""
        corners = {key: list_corner_values(dimension) for key, dimension in self.settings.space.items()}
        for variant in [{VARIANT: name} for name in self.settings.variants] or [{}]:
            first = variant | {key: values[0] for key, values in corners.items()}
            yield first
            yield from (first | {key: value} for key, values in corners.items() for value in values[1:])

    @functools.cached_property
    def corner_configs(self) -> list[TrialConfig]:
        return [self.configure(values) for values in self.iter_corner_values()]

    def inputs(self) -> list[str]:
        """Return the files, directories and runs that any trial reads."""
        configs = [*self.corner_configs, *[self.trial] * self.has_tournament]  # matches use the base config
        return list(dict.fromkeys(name for config in configs for name in config.inputs()))


def list_corner_values(dimension: RangeConfig | list[Any]) -> list[Any]:
    return [dimension.low, dimension.high] if isinstance(dimension, RangeConfig) else dimension
