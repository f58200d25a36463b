"""Finished episodes as objects on the host, for evaluation and the environment adapters."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array, to_numpy
from ..state import State
from .mission_runner import MissionRunner
from .results import Episode, Seed


def list_episodes(
    state: State, mission: MissionRunner, done: Array, seeds: Sequence[Seed], returns: Array
) -> list[Episode]:
    """Return an episode for each environment in `done`. `returns` is (terms with a weight, worlds, uavs)."""
    if not (env_indices := np.flatnonzero(to_numpy(done)).tolist()):
        return []
    rewards = np.zeros((len(env_indices), state.shape[1], len(mission.reward_names)))
    rewards[..., mission.weighted_rewards] = np.moveaxis(to_numpy(returns)[:, env_indices], 0, -1)
    aims = mission.evaluate(mission.mission.aims)
    arrays = state.outcome, state.steps, state.position, aims, mission.compute_success(done)
    outcomes, steps, ends, aims, success = (to_numpy(array)[env_indices] for array in arrays)
    figures, groups = (
        {name: to_numpy(values)[env_indices].tolist() for name, values in columns.items()}
        for columns in (mission.compute_figures(done), mission.compute_group_success())
    )
    return [
        Episode(
            env_index,
            seeds[env_index],
            outcomes[row],
            steps[row],
            rewards[row],
            ends[row],
            aims[row],
            bool(success[row]),
            {name: float(values[row]) for name, values in figures.items()},
            {name: bool(values[row]) for name, values in groups.items()},
        )
        for row, env_index in enumerate(env_indices)
    ]
