"""Rejecting sweep settings that would have no effect. Only new sweeps are checked, so that stored ones resume."""

import contextlib
import json
from collections import defaultdict
from typing import Any

from ...core.errors import SkysweepError
from .dotted_keys import flatten_keys, get_nested, is_complete_scenario
from .experiment import Experiment, list_corner_values
from .sweep import VARIANT, Plugin, SweepSettings


def check_settings_take_effect(experiment: Experiment) -> None:
    _check_scheduler_sections(experiment)
    if isinstance(scheduler := experiment.settings.scheduler, Plugin):
        _check_tune_scheduler(experiment, scheduler)
    _check_variants_are_not_overridden(experiment.settings)
    _check_score_is_possible(experiment)
    _check_tournament(experiment)
    for key, dimension in experiment.settings.dimensions.items():
        if equivalent := _find_equivalent_values(experiment, key, list_corner_values(dimension)):
            first, second = (f"{json.dumps(value):.60}" for value in equivalent[:2])
            raise SkysweepError(
                f"sweep.{'variants' if key == VARIANT else f'space.{key}'}: {first} and {second} give identical "
                "trials, because the difference is clamped or unused in this config; remove one of them"
            )


def _check_scheduler_sections(experiment: Experiment) -> None:
    """A section may stay unused if the user switched the scheduler after the section was written."""
    sweep = experiment.settings
    user_keys = experiment.user_overrides.list_keys() if experiment.user_overrides else []
    for name in ("asha", "pbt"):
        related_keys = [key for key in user_keys if key.startswith((f"sweep.{name}", "sweep.scheduler"))]
        is_switched = related_keys and related_keys[-1].startswith("sweep.scheduler")
        if sweep.scheduler != name and getattr(sweep, name) != getattr(SweepSettings(), name) and not is_switched:
            raise SkysweepError(f"sweep.{name}: has no effect without sweep.scheduler={name}; set that or remove it")


def _check_tune_scheduler(experiment: Experiment, scheduler: Plugin) -> None:
    metric, objective = scheduler.metric, experiment.objective
    if metric and metric.startswith(f"{experiment.trial.final_metric.partition('/')[0]}/"):
        raise SkysweepError(
            f"sweep.scheduler: {metric} is reported only after training; expected a training metric, such as "
            f"{objective.progress_metric}"
        )
    if metric not in (None, objective.progress_metric) and not scheduler.args.get("mode"):
        raise SkysweepError(f"sweep.scheduler: args.mode is required with metric: {metric}; expected max or min")
    config = experiment.corner_configs[0].model_dump(mode="json")
    for key in sorted(scheduler.mutated_keys - experiment.settings.space.keys()):
        if get_nested(config, key.split(".")) is None:
            raise SkysweepError(f"sweep.scheduler: mutates {key}, which has no value in the config or in sweep.space")


def _check_variants_are_not_overridden(sweep: SweepSettings) -> None:
    space_key_by_leaf = {
        leaf: key
        for key, dimension in sweep.space.items()
        for value in list_corner_values(dimension)
        for leaf in flatten_keys({key: value})
    }
    for name, variant in sweep.variants.items():
        partial_changes = {key: value for key, value in variant.items() if not is_complete_scenario(value)}
        for leaf in sorted(flatten_keys(partial_changes).keys() & space_key_by_leaf.keys()):
            raise SkysweepError(
                f"sweep.variants.{name}: sets {leaf}, which sweep.space.{space_key_by_leaf[leaf]} overrides; "
                "remove one of them (sweep.space={} clears an inherited space)"
            )


def _check_score_is_possible(experiment: Experiment) -> None:
    sweep, objective = experiment.settings, experiment.objective
    needs_evaluation = (sweep.is_adaptive or sweep.metric) and not objective.is_training_metric
    if needs_evaluation and not any(config.is_evaluated for config in experiment.corner_configs):
        raise SkysweepError(
            f"sweep.{'search' if sweep.is_adaptive else 'metric'}: needs {objective.final_metric}, but no trial is "
            "evaluated; set evaluation.episodes above 0, or set sweep.metric to a training metric"
        )


def _check_tournament(experiment: Experiment) -> None:
    sweep = experiment.settings
    if not experiment.has_tournament:
        if sweep.tournament != SweepSettings().tournament:
            raise SkysweepError("sweep.tournament: expected self_play with two trained groups, and no sweep.metric")
        return
    if sweep.mode == "min":
        raise SkysweepError("sweep.mode: expected max, since a tournament ranks by win rate; got min")
    configs = (config.model_dump(mode="json") for config in (experiment.trial, *experiment.corner_configs))
    expected, *others = (list(config["scenario"]["groups"]) for config in configs)
    for names in (names for names in others if names != expected):
        raise SkysweepError(
            f"scenario.groups: a tournament expects {expected} in every trial, got {names}; or set sweep.metric"
        )


def _find_equivalent_values(experiment: Experiment, key: str, values: list[Any]) -> list[Any] | None:
    """Return two or more `values` of dimension `key` whose effective settings are equal at every corner."""
    groups = [values] if len(values) > 1 else []
    contexts = {json.dumps(corner | {key: None}): corner for corner in experiment.iter_corner_values()}
    for context in contexts.values():
        refined = defaultdict(list)
        for group_index, group in enumerate(groups):
            for value in group:
                with contextlib.suppress(SkysweepError):  # an invalid combination fails its own trial
                    settings = experiment.configure(context | {key: value}).get_effective_settings()
                    refined[group_index, json.dumps(settings, sort_keys=True)].append(value)
        groups = [group for group in refined.values() if len(group) > 1]
    return groups[0] if groups else None
