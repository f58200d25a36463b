"""Runs a few steps of a task, so that errors in user-defined components surface before training starts."""

import traceback
from contextlib import closing

from ...core.errors import SkysweepError
from ...core.user_code.module_discovery import iter_named_modules
from ..task.batched_env import Task, TaskConfig

_STEP_COUNT = 3


def check_custom_components(config: TaskConfig) -> None:
    """Raise `SkysweepError` if a user-defined component fails in a short episode on the embedded simulator."""
    scenario = config.scenario
    if not any(iter_named_modules([scenario.model_dump(mode="json"), config.reward.model_dump(mode="json")])):
        return
    # A term with a missing or swapped axis broadcasts silently if two axes have the same length.
    env_count = 2 if len(scenario.uav_names) != 2 else 5
    try:
        with closing(Task(config, env_count)) as task:
            for env_index in range(env_count):
                task.begin(env_index, env_index)
            task.step()
            # Skip to the episodes' last steps. A lower `max_steps` would change what some missions can draw.
            task.state.steps[...] = max(scenario.max_steps - _STEP_COUNT, 0)
            for _ in range(_STEP_COUNT):
                task.step(
                    {group.name: group.scenario.action.spec().zeros(env_count, group.count) for group in task.groups}
                )
    except SkysweepError:
        raise
    except Exception as error:
        raise SkysweepError(f"{scenario.name}: a trial step failed{_locate_error(error)}: {error!r:.300}") from error


def _locate_error(error: Exception) -> str:
    """Return the innermost frame of the traceback that is neither in skysweep nor in an installed library."""
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        code = frame.f_code
        if not frame.f_globals.get("__name__", "").startswith("skysweep.") and "-packages" not in code.co_filename:
            return f" in {code.co_qualname} ({code.co_filename}, line {line_number})"
    return ""
