"""Failure counts by position, and paired comparisons of two evaluations of the same episodes."""

import math
from typing import Any

import numpy as np

from ...envs.scene.scenario import Scenario
from .results import Evaluation

_CELL_M = 10  # failures are counted in square cells of this side


def count_failures(evaluation: Evaluation, scenario: Scenario) -> list[dict[str, Any]]:
    """Return the count for each cause, UAV and cell centre, in descending order."""
    has_failed, uav_names = evaluation.outcomes.failed(evaluation.agents["outcome"]), scenario.uav_names
    failed = evaluation.agents[has_failed]
    columns = failed["outcome"], np.nonzero(has_failed)[1], failed["end"][:, :2] // _CELL_M
    keys, counts = np.unique(
        np.column_stack([column.astype(np.int32) for column in columns]), axis=0, return_counts=True
    )
    order = np.argsort(-counts, kind="stable")
    return [
        {"cause": evaluation.outcomes.names[outcome], "uav": uav_names[uav]}
        | {"north": (north + 0.5) * _CELL_M, "east": (east + 0.5) * _CELL_M, "count": count}
        for (outcome, uav, north, east), count in zip(keys[order].tolist(), counts[order].tolist(), strict=True)
    ]


def compare_success(first: Evaluation, second: Evaluation) -> dict[str, Any]:
    """Return the success rate of `first` minus `second`, with Agresti and Min's interval and McNemar's exact test."""
    from scipy import stats  # slow to import

    differences = first.successes.astype(int) - second.successes
    win_count, loss_count = int((differences > 0).sum()), int((differences < 0).sum())
    adjusted_count, discordant_count = len(differences) + 2, win_count + loss_count
    centre = (win_count - loss_count) / adjusted_count
    half_width = stats.norm.ppf(0.975) * np.sqrt(((discordant_count + 1) / adjusted_count - centre**2) / adjusted_count)
    return {
        "difference": float(differences.mean()),
        "difference_interval": (max(-1.0, float(centre - half_width)), min(1.0, float(centre + half_width))),
        "only_first": win_count,
        "only_second": loss_count,
        "p_value": float(stats.binomtest(win_count, discordant_count).pvalue) if discordant_count else 1.0,
    }


def compare_metrics(first: Evaluation, second: Evaluation) -> dict[str, dict[str, Any]]:
    """Return the mean of each mission metric in `first` minus `second`, with its 95% paired t interval.

    An episode counts for a metric only if both values are finite.
    """
    from scipy import stats  # slow to import

    comparison = {}
    for name, values in first.figures.items():
        pairs = np.array(np.broadcast_arrays(values, second.figures.get(name, math.nan)))
        differences = np.subtract(*pairs[:, np.isfinite(pairs).all(axis=0)])
        if count := len(differences):
            mean, interval = float(differences.mean()), None
            if count > 1:
                half_width = float(stats.t.ppf(0.975, count - 1) * differences.std(ddof=1) / math.sqrt(count))
                interval = (mean - half_width, mean + half_width)
            comparison[name] = {"difference": mean, "interval": interval, "episodes": count}
    return comparison
