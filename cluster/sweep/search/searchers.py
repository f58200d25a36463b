"""Adaptive search through a Ray Tune searcher, which is given each setting's mean score."""

import contextlib
import math
import random
import uuid
from typing import Any

from ....core.errors import SkysweepError
from ...config.sweep import Plugin, RangeConfig
from ...tracking.event_log import to_mlflow_name
from .plugins import build_plugin, label_errors
from .space import Space, Values

_MAX_STARTUP_SETTINGS = 10  # Optuna's default


class SearcherAdapter:
    def __init__(self, space: Space, stored_settings: dict[int, Values]) -> None:
        """`stored_settings` are those that earlier starts of the sweep suggested, whether they have ended or not."""
        self._space, self._metric, mode = space, to_mlflow_name(space.objective.final_metric), space.objective.mode
        self._searcher = searcher = build_plugin(_resolve_searcher(space, len(stored_settings)), "search")
        self._failure_score = -space.objective.sign * math.inf if space.sweep.search == "optuna" else None
        self._stored_settings, self._stored_scores = dict(stored_settings), dict[int, float | None]()
        self._pending_ids: dict[int, str] = {}  # the searcher's id of each setting whose result it awaits
        if searcher.metric not in (None, self._metric) or searcher.mode not in (None, mode):
            raise SkysweepError(
                f"sweep.search: got metric={searcher.metric} and mode={searcher.mode}, but the sweep optimises "
                f"{self._metric} ({mode}); set sweep.metric and sweep.mode instead"
            )
        with label_errors("sweep.search"):
            domains = {key: self._make_domain(key, dimension) for key, dimension in space.dimensions.items()}
            if not searcher.set_search_properties(self._metric, mode, domains):
                raise SkysweepError("sweep.search: takes its space from sweep.space; remove the space from its args")

    def suggest_values(self, setting: int) -> Values | None:
        """Return None if the searcher has no suggestion, temporarily or permanently.

        A seeded searcher repeats its suggestions after a restart. Those are matched to the stored settings.
        """
        while True:
            suggestion_id = uuid.uuid4().hex
            with label_errors("sweep.search"):
                if not isinstance(suggestion := self._searcher.suggest(suggestion_id), dict):
                    return None
                values = {key: self._decode_value(key, suggestion[key]) for key in self._space.dimensions}
            match = next((index for index, stored in self._stored_settings.items() if stored == values), setting)
            self._pending_ids[match] = suggestion_id
            if match == setting:
                return values
            del self._stored_settings[match]
            if match in self._stored_scores:
                self.report_score(match, values, self._stored_scores[match])

    def report_score(self, setting: int, values: Values, score: float | None) -> bool:
        """`score` is None if a seed failed. Return False if the searcher cannot accept a stored setting."""
        score = self._failure_score if score is None else score
        with label_errors("sweep.search"), contextlib.suppress(NotImplementedError):
            if setting in self._pending_ids:
                result = None if score is None else {self._metric: score, "training_iteration": 1, "done": True}
                self._searcher.on_trial_complete(self._pending_ids.pop(setting), result, error=score is None)
            else:
                self._stored_scores[setting] = score
                point = {key: self._encode_value(key, value) for key, value in values.items()}
                self._searcher.add_evaluated_point(point, math.nan if score is None else score, error=score is None)
            return True
        return False

    def _make_domain(self, key: str, dimension: RangeConfig | list[Any]) -> Any:
        from ray import tune

        if isinstance(dimension, list):
            return tune.choice([self._encode_value(key, value) for value in dimension])
        if key in self._space.integer_keys:
            return (tune.lograndint if dimension.log else tune.randint)(int(dimension.low), int(dimension.high) + 1)
        return (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)

    def _get_indexed_choices(self, key: str) -> list[Any] | None:
        """Choices that are lists or mappings are encoded by index, because searchers accept only scalars."""
        dimension = self._space.dimensions[key]
        is_indexed = isinstance(dimension, list) and any(isinstance(choice, list | dict) for choice in dimension)
        return list(dimension) if is_indexed else None

    def _encode_value(self, key: str, value: Any) -> Any:
        return choices.index(value) if (choices := self._get_indexed_choices(key)) else value

    def _decode_value(self, key: str, encoded: Any) -> Any:
        if isinstance(dimension := self._space.dimensions[key], RangeConfig):
            return self._space.clip_value(key, dimension, float(encoded))
        return dimension[int(encoded) if self._get_indexed_choices(key) else dimension.index(encoded)]


def _resolve_searcher(space: Space, stored_count: int) -> Plugin:
    """`search: optuna` is Tune's `OptunaSearch` with a seeded TPE sampler."""
    if isinstance(space.sweep.search, Plugin):
        return space.sweep.search
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=random.Random(f"{space.seed} {stored_count}").getrandbits(32),
        n_startup_trials=min(_MAX_STARTUP_SETTINGS, math.ceil(space.sweep.setting_count / 3)),
        constant_liar=True,  # keeps concurrent settings apart
    )
    return Plugin(name="ray.tune.search.optuna:OptunaSearch", args={"sampler": sampler})
