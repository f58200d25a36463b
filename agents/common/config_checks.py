"""Config checks beyond type validation, which run before Ray starts."""

import shlex
from pathlib import Path
from typing import Any

from ...core.errors import SkysweepError
from ...core.settings import import_named
from ...core.user_code.trust import record_user_command
from ...envs.layouts.layout import draw_layout
from ...envs.missions import City
from ...envs.simulators.airsim.config import is_serve
from ...envs.simulators.factory import get_simulator_factory
from ...envs.validation.obstacle_density import check_obstacle_density
from ...envs.validation.trial_steps import check_custom_components
from ..config.rl_trial import PolicyGroup, RlTrialConfig


def get_simulator_command(config: RlTrialConfig) -> str | None:
    """Return the external program that `config` names for its simulator, if any."""
    if config.simulator == "airsim" and not is_serve(config.airsim.command):
        return config.airsim.command
    return shlex.join(config.ardupilot.command) or None if config.simulator == "ardupilot" else None


def check_components(config: RlTrialConfig, inputs: dict[str, Path], is_stored: bool = False) -> None:
    """Raise `SkysweepError` if a component cannot run. `is_stored` means that the config comes from a model."""
    if not is_stored and (command := get_simulator_command(config)):
        record_user_command(command)
    config = config.with_local_inputs(inputs)
    check_obstacle_density(config.scenario)
    if isinstance(config.scenario.mission, City):
        draw_layout(config.scenario, 0)  # the city may be too small for its routes
    custom_networks = [group.config.actor_settings.get("network.custom") for group in config.policy_groups]
    for name in (config.detector, config.evaluation.detector, *custom_networks, *config.reward.custom):
        if name and ":" in name:
            import_named(name)
    if ":" in config.simulator or config.simulator_options:
        get_simulator_factory(config.simulator, options=config.simulator_options)
    check_custom_components(config.for_training().get_task_config())
    if not is_stored:
        _check_source_runs(config, inputs)
    # The check renders with the embedded simulator, so it does not apply to weights trained for another one.
    if config.uses_yolo and (config.simulator == "embedded" or not config.detector_weights):
        from ..detector.choice import check_target_visible

        check_target_visible(config.scenario, config.get_detector_weights(inputs))


def _check_source_runs(config: RlTrialConfig, inputs: dict[str, Path]) -> None:
    """Check each group against the run whose weights it takes, which is `start_from` or its frozen run."""
    stored: dict[str, RlTrialConfig] = {}
    for group in config.policy_groups:
        if run := config.start_from if group.is_trained else group.frozen_run:
            from ..policies.team import read_stored_config  # imports torch

            if run not in stored:
                stored[run] = read_stored_config(inputs[run], as_start=True)
            check_policy_compatibility(group, stored[run], "start_from" if group.is_trained else run)


def check_policy_compatibility(group: PolicyGroup[Any], stored: RlTrialConfig, source: str) -> None:
    """Raise `SkysweepError` if `group` differs from its source in `stored` in network, sensors or action."""
    config, trained = group.config, stored.get_source_group(group.name).config
    if config.scenario.groups:
        source = f"{source}, group {group.name}"
    trained_settings, settings = trained.actor_settings, config.actor_settings
    if trained_settings["kind"] != settings["kind"]:
        raise SkysweepError(f"{source}: that run has kind={trained_settings['kind']}; name a run of the same kind")
    if differences := [
        f"{key}={str(value).replace(' ', '')}" for key, value in trained_settings.items() if value != settings[key]
    ]:
        raise SkysweepError(f"{source}: that run has {' '.join(differences)}; set the same here")
    trained_inputs, inputs = _describe_inputs(trained), _describe_inputs(config)
    if trained_inputs != inputs:
        raise SkysweepError(
            f"{source}: that run sees {trained_inputs}, but here a policy sees {inputs}; use the same sensors"
        )
    if trained.scenario.action.model_dump() != config.scenario.action.model_dump():
        raise SkysweepError(f"{source}: that run has another scenario.action; use the same")


def _describe_inputs(config: RlTrialConfig) -> str:
    return ", ".join(f"{name} {spec.shape} {spec.dtype}" for name, spec in config.input_specs.items())
