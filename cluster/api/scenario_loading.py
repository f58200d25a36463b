"""Resolves the argument of `scenario check` and `scenario show`: a scenario, a config or a run."""

from pathlib import Path

from ...core.errors import SkysweepError
from ...core.settings import read_mapping
from ...core.user_code.snapshot import use_stored_code
from ...envs.scene.scenario import SHIPPED_SCENARIOS, Scenario, load_scenario
from ...envs.scene.task_config import TaskConfig


def load_task_config(name: str) -> TaskConfig:
    """Return the scenario that `name` stands for, with the rewards of its config or run."""
    path = Path(name).expanduser()
    if _is_scenario(read_mapping(path)) if path.is_file() else (SHIPPED_SCENARIOS / f"{name}.yaml").is_file():
        return TaskConfig(load_scenario(name))
    from ...agents.config.rl_trial import RlTrialConfig
    from ..config import SHIPPED_CONFIGS, load_config

    if not path.is_file() and not (SHIPPED_CONFIGS / f"{name}.yaml").is_file():
        return _load_run(name)
    experiment = load_config(name)
    if not isinstance(experiment.trial, RlTrialConfig):
        raise SkysweepError(f"{name}: expected a config that trains a team in a scenario, got kind={experiment.kind}")
    return experiment.trial.get_task_config()


def _is_scenario(content: dict[str, object]) -> bool:
    keys = {str(key).partition(".")[0] for key in content}
    return keys.isdisjoint({"scenario", "extends"}) and not keys.isdisjoint(Scenario.model_fields)


def _load_run(name: str) -> TaskConfig:
    from .model_loading import find_model_directory, load

    try:
        if Path(name).suffix in (".yaml", ".yml", ".json"):
            raise SkysweepError("no such file")
        directory = find_model_directory(name)
    except SkysweepError as error:
        shipped_names = ", ".join(sorted(path.stem for path in SHIPPED_SCENARIOS.glob("*.yaml")))
        raise SkysweepError(f"{name}: no such scenario, config or run ({error}); shipped: {shipped_names}") from None
    use_stored_code(directory)
    return load(directory).config.get_task_config()
