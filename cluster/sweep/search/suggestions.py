"""Suggesting trials. Each suggestion follows from the config and the stored trials, so a sweep can resume."""

import json
import statistics
from typing import Any

from ...config import flatten_keys
from ...config.sweep import VARIANT
from ..store.sweep_state import Trial
from .searchers import SearcherAdapter
from .space import Space, Values


class TrialSuggester:
    """Creates the trials that are missing from `trials`, setting by setting. The caller adds each one to it."""

    def __init__(self, space: Space, trials: dict[int, Trial]) -> None:
        self._space, self._trials = space, trials
        self._trials_by_setting: dict[int, list[Trial]] = {}
        for trial in trials.values():
            self._trials_by_setting.setdefault(trial.setting, []).append(trial)
        self._setting = 0  # the first that may be missing a seed
        stored_settings = {setting: seeds[0].values for setting, seeds in self._trials_by_setting.items()}
        self._searcher = SearcherAdapter(space, stored_settings) if space.sweep.is_adaptive else None
        self._unreported_settings = set(stored_settings)
        self.has_restored_results = self._searcher is None or self._report_results(self._searcher)

    def suggest_trial(self) -> Trial | None:
        sweep = self._space.sweep
        while len(seeds := self._trials_by_setting.get(self._setting, [])) >= sweep.seeds:
            self._setting += 1
        if (
            self._setting >= sweep.setting_count
            or (values := seeds[0].values if seeds else self._choose_values()) is None
        ):
            return None
        trial = Trial(number=len(self._trials), setting=self._setting, seed_offset=len(seeds), values=values)
        self._trials_by_setting[self._setting] = [*seeds, trial]
        return trial

    def _choose_values(self) -> Values | None:
        if self._searcher is None:
            return self._space.get_planned_values(self._setting)
        self._report_results(self._searcher)
        if (values := self._searcher.suggest_values(self._setting)) is not None:
            self._unreported_settings.add(self._setting)
        return values

    def _report_results(self, searcher: SearcherAdapter) -> bool:
        """Report each setting whose seeds have all ended. Return whether `searcher` accepted all of them."""
        is_accepted = True
        for setting in sorted(self._unreported_settings):
            seeds = self._trials_by_setting[setting]
            if len(seeds) >= self._space.sweep.seeds and not any(trial.is_open for trial in seeds):
                self._unreported_settings.remove(setting)
                scores = [trial.score for trial in seeds if trial.score is not None]
                mean = statistics.fmean(scores) if len(scores) == len(seeds) else None
                is_accepted &= searcher.report_score(setting, seeds[0].values, mean)
        return is_accepted


def format_setting(values: Values) -> str:
    """Return a short name of a setting, such as `paper ppo.lr=0.001`."""
    return " ".join(str(value) if key == VARIANT else f"{key}={_format_value(value)}" for key, value in values.items())


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return str(value.get("name") or json.dumps(flatten_keys(value)))
    return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
