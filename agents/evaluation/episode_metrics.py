"""Helpers for evaluation metrics."""

import math
from statistics import NormalDist


def compute_wilson_interval(success_count: int, trial_count: int, confidence: float = 0.95) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    variance = success_count * (trial_count - success_count) / trial_count
    centre = (success_count + z * z / 2) / (trial_count + z * z)
    half_width = z * math.sqrt(variance + z * z / 4) / (trial_count + z * z)
    return max(0.0, centre - half_width), min(1.0, centre + half_width)


def add_prefix(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
