"""Detecting a metric that the config names but no trial reports."""

import difflib
from collections.abc import Callable, Iterable

from ....core.errors import SkysweepError

_MAX_LISTED_METRICS = 30


class MetricChecker:
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._reported: set[str] = set()
        self._expected: dict[str, tuple[str, bool]] = {}
        self._checked: set[str] = set()

    def expect_metric(self, name: str, config_key: str, is_required: bool) -> None:
        """The absence of a metric that is not required gives a warning instead of an error."""
        self._expected.setdefault(name, (config_key, is_required))

    def record_metrics(self, names: Iterable[str]) -> None:
        self._reported.update(names)

    def check_metrics(self) -> SkysweepError | None:
        """Call when a trial has been trained and evaluated. A mission may report a figure only on success."""
        for name in sorted(self._expected.keys() - self._reported - self._checked):
            self._checked.add(name)
            config_key, is_required = self._expected[name]
            closest = difflib.get_close_matches(name, self._reported, n=_MAX_LISTED_METRICS, cutoff=0)
            message = f"{config_key}: no trial has reported {name}; reported metrics include {', '.join(closest)}"
            is_misspelt = difflib.get_close_matches(name, self._reported, n=1, cutoff=0.9)
            if is_required and ("/mission/" not in name or is_misspelt):
                return SkysweepError(message)
            self._log(message)
        return None
