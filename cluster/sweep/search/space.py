"""A sweep's search space: its grid, random samples and PBT's perturbations."""

import math
import random
from typing import Any

from ...config import Experiment, get_nested
from ...config.sweep import RangeConfig

Values = dict[str, Any]
_PERTURBATION_FACTORS = {-1: 0.8, 1: 1.25}


class Space:
    def __init__(self, experiment: Experiment) -> None:
        self.sweep, self.objective, self.seed = experiment.settings, experiment.objective, experiment.trial.seed
        self.dimensions = self.sweep.dimensions
        validated = experiment.corner_configs[0].model_dump(mode="json")
        self.integer_keys = {key for key in self.sweep.ranges if isinstance(get_nested(validated, key.split(".")), int)}

    def get_planned_values(self, setting: int) -> Values:
        """Return the values of setting number `setting` in a grid or random search."""
        if self.sweep.search != "grid":
            rng = random.Random(f"{self.seed} {setting}")
            return {key: self.sample_value(key, rng) for key in self.dimensions}
        values = {}
        for key, choices in reversed(self.dimensions.items()):
            assert isinstance(choices, list)
            setting, index = divmod(setting, len(choices))
            values[key] = choices[index]
        return dict(reversed(values.items()))

    def sample_value(self, key: str, rng: random.Random) -> Any:
        dimension = self.dimensions[key]
        if isinstance(dimension, list):
            return rng.choice(dimension)
        low, high = dimension.low, dimension.high
        if dimension.log:
            return self.clip_value(key, dimension, math.exp(rng.uniform(math.log(low), math.log(high))))
        return rng.randint(int(low), int(high)) if key in self.integer_keys else rng.uniform(low, high)

    def perturb_value(self, key: str, value: Any, rng: random.Random) -> Any:
        """Return a neighbour of `value` within dimension `key`."""
        dimension, sign = self.dimensions[key], rng.choice((-1, 1))
        if isinstance(dimension, list):
            return dimension[min(max(dimension.index(value) + sign, 0), len(dimension) - 1)]
        step = (
            abs(value * (_PERTURBATION_FACTORS[sign] - 1)) if dimension.log else (dimension.high - dimension.low) / 10
        )
        return self.clip_value(key, dimension, value + sign * (max(step, 1) if key in self.integer_keys else step))

    def clip_value(self, key: str, dimension: RangeConfig, value: float) -> float:
        value = min(max(value, dimension.low), dimension.high)
        return round(value) if key in self.integer_keys else value
