"""The fraction of the variance of settings' scores that each dimension of a sweep explains."""

import math
import statistics
from collections import defaultdict

from ..search.ranking import LeaderboardEntry
from ..search.space import Space

_INTERACTIONS = "interactions"
_MAX_FITTED_SETTINGS = 200


def compute_importance(space: Space, entries: list[LeaderboardEntry]) -> dict[str, float]:
    """Return each dimension's main effect, largest first, and then the interactions. Empty if data is insufficient."""
    is_insufficient = len(space.dimensions) < 2 or len(entries) < 4 or entries[-1].rank == 1
    if is_insufficient or space.sweep.scheduler == "pbt" or len({entry.mean for entry in entries}) < 2:
        return {}
    fractions = (
        _compute_main_effects(space, entries)
        if is_full_grid(space, entries)
        else _estimate_main_effects(space, entries)
    )
    fractions = dict(sorted(fractions.items(), key=lambda item: -item[1]))
    return fractions and fractions | {_INTERACTIONS: max(0.0, 1 - sum(fractions.values()))}


def is_full_grid(space: Space, entries: list[LeaderboardEntry]) -> bool:
    """Return whether `entries` have each combination of the dimensions' values exactly once."""
    columns = [[repr(entry.trials[0].values[key]) for entry in entries] for key in space.dimensions]
    return len(entries) == len(set(zip(*columns, strict=True))) == math.prod(len(set(column)) for column in columns)


def _compute_main_effects(space: Space, entries: list[LeaderboardEntry]) -> dict[str, float]:
    """Return the main effects by analysis of variance."""
    total_variance, fractions = statistics.pvariance(entry.mean for entry in entries), {}
    for key in space.dimensions:
        by_value = defaultdict(list)
        for entry in entries:
            by_value[repr(entry.trials[0].values[key])].append(entry.mean)
        fractions[key] = statistics.pvariance(map(statistics.fmean, by_value.values())) / total_variance
    return fractions


def _estimate_main_effects(space: Space, entries: list[LeaderboardEntry]) -> dict[str, float]:
    """Return the main effects of a random forest that is fitted to the scores (fANOVA)."""
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
    from optuna.importance import FanovaImportanceEvaluator

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, ranges = optuna.create_study(), space.sweep.ranges
    choices = {key: dimension for key, dimension in space.dimensions.items() if isinstance(dimension, list)}
    distributions: dict[str, BaseDistribution] = {
        key: FloatDistribution(bounds.low, bounds.high, log=bounds.log) for key, bounds in ranges.items()
    }
    distributions |= {key: CategoricalDistribution(range(len(choices[key]))) for key in choices}  # by index
    for entry in entries[:: len(entries) // _MAX_FITTED_SETTINGS + 1]:
        values = entry.trials[0].values
        params = {key: choices[key].index(values[key]) if key in choices else values[key] for key in distributions}
        if all(bounds.low <= values[key] <= bounds.high for key, bounds in ranges.items()):
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=entry.mean))
    evaluator = FanovaImportanceEvaluator(n_trees=32, max_depth=8, seed=0)
    try:
        return evaluator.evaluate(study)  # `get_param_importances` would normalise their sum to 1
    except RuntimeError, ValueError:  # the fitted trees have no variance
        return {}
