"""Listing a sweep's trials without running them."""

from typing import Any

from ..config import Experiment
from ..ray.session import get_cluster_address, ray_session
from . import resources
from .search.space import Space
from .search.suggestions import TrialSuggester, format_setting
from .store.sweep_state import Trial
from .validation import validate_experiment

_MAX_LISTED_TRIALS = 1000


def plan_sweep(experiment: Experiment) -> dict[str, Any]:
    """Return the trials and their resources on the Ray that `run_sweep` would use."""
    validate_experiment(experiment, None)
    nodes: list[resources.Node] = []
    if get_cluster_address():
        with ray_session():
            nodes = resources.list_cluster_nodes()
    nodes = nodes or [resources.get_private_node(experiment)]
    concurrency, sweep = resources.compute_concurrency(experiment, nodes), experiment.settings
    trials, rows = dict[int, Trial](), []
    suggester = TrialSuggester(Space(experiment), trials)
    while len(trials) < _MAX_LISTED_TRIALS and (trial := suggester.suggest_trial()):
        trials[trial.number] = trial
        config = experiment.configure(trial.values, trial.seed_offset)
        bundles = resources.get_trial_bundles(experiment, config)
        resources.require_fit(bundles, nodes)
        row = {
            "trial": trial.number,
            "setting": format_setting(trial.values),
            "values": trial.values,
            "seed": config.seed,
        }
        rows.append(row | {"steps": config.total_steps, "resources": resources.sum_bundles(bundles)})
    return {
        "search": sweep.search if isinstance(sweep.search, str) else sweep.search.name,
        "learns": sweep.is_adaptive and concurrency < sweep.setting_count * sweep.seeds,
        "total": sweep.trial_count,
        "concurrency": concurrency,
        "trials": rows,
    }
