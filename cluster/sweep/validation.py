"""The checks that run before a sweep stores anything or starts Ray."""

from pathlib import Path

from ..config import Experiment
from ..config.effect_checks import check_settings_take_effect
from .search.plugins import check_plugins
from .store.sweep_manifest import SweepManifest, check_inputs


def validate_experiment(experiment: Experiment, stored: SweepManifest | None) -> dict[str, Path]:
    """Return the path of each input. `stored` is the manifest of an earlier start, if there was one."""
    input_paths = check_inputs(experiment, stored)
    check_plugins(experiment.settings)
    if stored is None:
        check_settings_take_effect(experiment)
    return input_paths
