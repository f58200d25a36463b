"""The decision rules of `scheduler: asha` and `scheduler: pbt`, as functions of the stored trials.

Tune's ASHA makes the seeds of a setting compete, and its PBT cannot continue a round after the driver restarts.
"""

import math
import random
from collections.abc import Collection

import numpy as np

from ...config.sweep import SweepSettings
from ..search.space import Space
from ..store.sweep_state import RoundSnapshot, Trial


def record_rungs(sweep: SweepSettings, trial: Trial, score: float) -> bool:
    """Append `score` for each rung that `trial` has newly passed. Return whether there was one."""
    previous_count = len(trial.rungs)
    while _compute_next_rung_steps(sweep, trial) <= trial.steps < trial.total_steps:
        trial.rungs.append(score)
    return len(trial.rungs) > previous_count


def _compute_next_rung_steps(sweep: SweepSettings, trial: Trial) -> float:
    """Rungs follow the first start's budget, so that an extended sweep still compares scores at equal steps."""
    if sweep.scheduler == "asha":
        return sweep.asha.grace_share * trial.first_total_steps * sweep.asha.reduction ** len(trial.rungs)
    if sweep.scheduler == "pbt":
        return (sweep.pbt.every_steps or trial.first_total_steps / 10) * (len(trial.rungs) + 1)
    return math.inf


def should_prune(space: Space, trial: Trial, trials: Collection[Trial]) -> bool:
    """Apply ASHA's stopping rule (Li et al. 2020) to the mean over the seeds of `trial`'s setting."""
    rung, sign = len(trial.rungs) - 1, space.objective.sign
    scores = [(other.setting, sign * other.rungs[rung]) for other in trials if len(other.rungs) > rung]
    seed_scores = [score for setting, score in scores if setting == trial.setting]
    other_scores = [score for setting, score in scores if setting != trial.setting]
    return bool(other_scores and np.mean(seed_scores) < np.quantile(other_scores, 1 - 1 / space.sweep.asha.reduction))


def choose_donor(space: Space, trial: Trial, trials: Collection[Trial]) -> tuple[Trial, RoundSnapshot] | None:
    """Apply PBT's rule (Jaderberg et al. 2017): return a top trial and its mutated snapshot if `trial` ranks low.

    The snapshot is never from a later round than `trial`'s, which would add training that `trial` does not count.
    """
    pbt, round_number = space.sweep.pbt, len(trial.rungs)
    rng = random.Random(f"{space.seed} {trial.number} {round_number}")

    def get_score(member: Trial) -> float:
        return space.objective.sign * member.rungs[:round_number][-1]

    members = sorted((other for other in trials if other.rungs and other.state != "failed"), key=get_score)
    quantile_size = min(math.ceil(len(members) * pbt.quantile), len(members) // 2)
    if not any(member is trial for member in members[:quantile_size]):
        return None
    better = [member for member in members[-quantile_size:] if get_score(member) > get_score(trial)]
    if not (donors := [member for member in better if _list_rounds(member, round_number)]):
        return None
    donor = rng.choice(donors)
    snapshot = donor.snapshots[_list_rounds(donor, round_number)[-1]]
    mutated = {
        key: space.sample_value(key, rng) if rng.random() < pbt.resample else space.perturb_value(key, value, rng)
        for key, value in snapshot.values.items()
        if key in space.sweep.mutable_keys
    }
    return donor, RoundSnapshot(path=snapshot.path, values=snapshot.values | mutated)


def prune_snapshots(trials: Collection[Trial]) -> list[Trial]:
    """Remove the snapshots that no open trial can copy any more. Return the trials that changed."""
    next_round = min((trial.judged_rungs + 1 for trial in trials if trial.is_open), default=None)
    changed = []
    for trial in trials:
        stale_rounds = list(trial.snapshots) if next_round is None else _list_rounds(trial, next_round)[:-1]
        for round_number in stale_rounds:
            del trial.snapshots[round_number]
        changed += [trial] if stale_rounds else []
    return changed


def _list_rounds(trial: Trial, last_round: int) -> list[int]:
    return sorted(round_number for round_number in trial.snapshots if round_number <= last_round)
