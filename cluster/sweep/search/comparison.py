"""Comparing two settings. Trials with the same seed are evaluated on the same episodes, so both are paired."""

import math
import statistics
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from ..store.sweep_state import Trial

MAX_SEED_COUNT = 100
_NORMAL = statistics.NormalDist()
_T_QUANTILE = 1 - 0.05 / 4  # two two-sided intervals share the 5% (Bonferroni), so the narrower one may be used
_POWER = 0.8


class Comparison(TypedDict):
    """The advantage of one setting over another. Positive is better, whichever way the metric is optimised."""

    difference: float
    interval: list[float] | None  # 95%, for the expected difference after retraining; None with one seed
    episode_interval: list[float] | None  # 95%, for these trained policies only; None unless scores are success rates
    seeds_needed: int | None  # for 80% power at this difference and variance; None if unknown or over the maximum


def compare_settings(first: Sequence[Trial], second: Sequence[Trial], sign: int = 1) -> Comparison:
    """Compare the scored trials of two settings. `sign` is -1 if lower scores are better."""
    first, second = (sorted(trials, key=lambda trial: trial.seed_offset) for trials in (first, second))
    is_paired = [trial.seed_offset for trial in first] == [trial.seed_offset for trial in second]
    first_scores, second_scores = ([sign * (trial.score or 0) for trial in trials] for trials in (first, second))
    difference = statistics.fmean(first_scores) - statistics.fmean(second_scores)
    minuend, subtrahend = (first, second) if sign > 0 else (second, first)
    episode_interval = _compute_episode_interval(minuend, subtrahend, is_paired)
    comparison = Comparison(difference=difference, interval=None, episode_interval=episode_interval, seeds_needed=None)
    if (seed_count := min(len(first), len(second))) < 2:
        return comparison
    from scipy.special import stdtrit

    # Each row: the standard deviation of one seed's difference, and the degrees of freedom that a seed adds.
    # Pairing cancels what a seed does to both settings, and pooling has twice the degrees of freedom.
    estimates = [(math.hypot(statistics.stdev(first_scores), statistics.stdev(second_scores)), 2)]
    if is_paired:
        estimates.append((float(np.std(np.subtract(first_scores, second_scores), ddof=1)), 1))
    deviations, degrees = np.array(estimates).T[:, :, None]
    counts = np.arange(seed_count, max(seed_count, MAX_SEED_COUNT) + 1)
    errors, quantiles = deviations / np.sqrt(counts), stdtrit(degrees * (counts - 1), _T_QUANTILE)
    margins = (quantiles * errors).min(axis=0)
    detectable = ((quantiles + _NORMAL.inv_cdf(_POWER)) * errors).min(axis=0)
    low, high = difference - float(margins[0]), difference + float(margins[0])
    if episode_interval:  # seeds that happen to agree are no more certain than their episodes
        low, high = max(min(low, episode_interval[0]), -1.0), min(max(high, episode_interval[1]), 1.0)
        episode_error = (episode_interval[1] - episode_interval[0]) / 2 / _NORMAL.inv_cdf(0.975)
        z_sum = _NORMAL.inv_cdf(0.975) + _NORMAL.inv_cdf(_POWER)
        detectable = np.maximum(detectable, z_sum * episode_error * np.sqrt(seed_count / counts))
    sufficient = counts[(detectable < difference) & (counts > seed_count)]
    comparison["interval"] = [low, high]
    comparison["seeds_needed"] = int(sufficient[0]) if low <= 0 and len(sufficient) else None
    return comparison


def _compute_episode_interval(first: Sequence[Trial], second: Sequence[Trial], is_paired: bool) -> list[float] | None:
    """Return Agresti and Min's 95% interval for the difference of two success rates, from the discordant episodes."""
    if not all(trial.episodes for trial in (*first, *second)):
        return None
    count = min(sum(trial.episodes for trial in trials) for trials in (first, second))
    outcomes = ["".join(trial.episode_successes for trial in trials) for trials in (first, second)]
    if is_paired and all(len(text) == count for text in outcomes):
        pairs = ["".join(pair) for pair in zip(*outcomes, strict=True)]
        wins, losses = float(pairs.count("10")), float(pairs.count("01"))
    else:  # the counts that independent outcomes would give
        first_rate, second_rate = (statistics.fmean(trial.score or 0 for trial in side) for side in (first, second))
        wins, losses = count * first_rate * (1 - second_rate), count * second_rate * (1 - first_rate)
    centre = (wins - losses) / (count + 2)
    margin = _NORMAL.inv_cdf(0.975) * math.sqrt(((wins + losses + 1) / (count + 2) - centre**2) / (count + 2))
    return [max(centre - margin, -1.0), min(centre + margin, 1.0)]
