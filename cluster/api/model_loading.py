"""`load`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import SkysweepError
from ...core.user_code.trust import consent_to_code
from ..tracking.runs import resolve_input
from .results import Results

if TYPE_CHECKING:
    from ...agents.config.rl_trial import RlTrialConfig
    from ...agents.policies.team import Team

Run = str | Path | Results


def load(run: Run, *, trust_code: bool = False) -> Team[RlTrialConfig]:
    """Load a trained team from a run's id or name, a model directory, or results. A sweep means its best trial.

    `trust_code` permits running stored code that none of the user's own runs wrote.
    """
    directory = find_model_directory(run)
    from ...agents.policies.team import Team  # torch is slow to import

    with consent_to_code(trust_code):
        return Team.load(directory)


def find_model_directory(run: Run) -> Path:
    if not isinstance(run, str | os.PathLike | Results):
        raise SkysweepError(f"run: expected a run's id or name, a model directory or Results, got {run!r:.60}")
    return run.model() if isinstance(run, Results) else resolve_input(os.fspath(run))
