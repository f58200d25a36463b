"""Resuming a sweep that another release started, whose defaults, shipped configs and scenarios may differ."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from ....core.errors import SkysweepError
from ....core.settings import set_dotted, validate
from ...config import Experiment, flatten_keys, get_nested
from ...config.experiment import UserOverrides
from ...config.loading import rebase_user_overrides
from ...config.sweep import EXECUTION_KEYS, SweepSettings

_DEFAULTS_0_2_0 = Path(__file__).with_name("defaults_0_2_0.json")


def migrate_config(config: dict[str, Any], experiment: Experiment, source: str) -> dict[str, Any]:
    """Return the stored `config` in this release's format. It is unchanged if its kind is not `experiment.kind`."""
    if config["kind"] != experiment.kind:
        return config
    model = type(experiment.trial)
    excluded_keys = {"sweep", "kind"} - model.model_fields.keys()
    trial = model.from_stored({key: value for key, value in config.items() if key not in excluded_keys}, source)
    sweep = validate(SweepSettings, config["sweep"], source) if "sweep" in config else None
    return Experiment(experiment.name, experiment.kind, trial, sweep).dump()


def infer_user_overrides(config: dict[str, Any], shipped_config: str | None) -> UserOverrides:
    """Return what the user set in a `config` that release 0.2.0 stored, apart from its scenarios and search space."""
    defaults = json.loads(_DEFAULTS_0_2_0.read_bytes())
    changes = {}
    if config["kind"] in defaults["kinds"]:
        baseline = defaults["sweep"] | defaults["kinds"][config["kind"]] | defaults["configs"].get(shipped_config, {})
        changes = {
            key: value
            for key, value in flatten_keys(config).items()
            if value != baseline.get(key) and not key.startswith(("scenario", "sweep.space", "sweep.variants"))
        }
    return UserOverrides(files=[], overrides=changes, shipped_config=shipped_config)


def apply_stored_defaults(experiment: Experiment, stored: dict[str, Any], previous: UserOverrides | None) -> Experiment:
    """Return `experiment` with the `stored` value of each key that the user sets neither now nor in `previous`.

    Any remaining difference from `stored` is therefore a change by the user.
    """
    current = experiment.user_overrides
    if current is None or stored["kind"] != experiment.kind or ("sweep" in stored) != bool(experiment.sweep):
        return experiment
    if previous and previous.shipped_config != current.shipped_config:
        return experiment
    current_prefixes = tuple(f"{key}." for key in current.list_keys())
    removed_keys = [
        key for key in (previous.list_keys() if previous else ()) if not f"{key}.".startswith(current_prefixes)
    ]
    with contextlib.suppress(SkysweepError):  # overrides that conflict with the stored config are a change too
        rebased = rebase_user_overrides(experiment, stored, removed_keys)
        sweep = None
        if rebased.sweep and experiment.sweep:
            data, requested = rebased.sweep.model_dump(mode="json"), experiment.sweep.model_dump(mode="json")
            for key in EXECUTION_KEYS:
                set_dotted(data, key, get_nested(requested, key.split(".")))
            sweep = validate(SweepSettings, data, "")
        return dataclasses.replace(experiment, trial=rebased.trial, sweep=sweep)
    return experiment
