"""Converts a trial's config to RLlib's."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from ....core.errors import SkysweepError
from ....envs.adapters.spaces import make_space
from ...config.rllib import RllibConfig
from . import private_api  # noqa: F401 (silences RLlib's warnings)
from .flatten import ObservationPacker
from .image_catalog import make_catalog_class

_STEPS_PER_ITERATION = 1000
_DEFAULT_IMAGE_BUFFER_BYTES = 1 << 30
_REPLAY_BUFFER_TYPES = ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer")


def get_module_ids(config: RllibConfig) -> dict[str, str]:
    """Map each trained policy to RLlib's id for it. A lone UAV is trained as a single agent, whose id is fixed."""
    names = [name for group in config.policy_groups if group.is_trained for name in group.distinct_policy_names]
    return {name: name if len(config.policy_names) > 1 else DEFAULT_MODULE_ID for name in names}


def make_module_spec(config: RllibConfig) -> RLModuleSpec:
    """Return the spaces and catalog of one group's policies, given that group's config."""
    packer = ObservationPacker(config)
    return RLModuleSpec(
        observation_space=packer.space,
        action_space=make_space(config.scenario.action.spec()),
        catalog_class=make_catalog_class(config, packer) if packer.image_specs else None,
    )


def make_single_agent_config(config: RllibConfig) -> AlgorithmConfig:
    """Return the settings for the sensors and action of `config.scenario`. Everything runs in the trial's process."""
    module = importlib.import_module(f"ray.rllib.algorithms.{config.algorithm.lower()}")
    spec = make_module_spec(config)
    settings = (
        getattr(module, f"{config.algorithm}Config")()
        .environment(
            observation_space=spec.observation_space, action_space=spec.action_space, disable_env_checking=True
        )
        .env_runners(num_env_runners=0, num_envs_per_env_runner=config.worlds)
        .learners(num_learners=0, num_gpus_per_learner=config.compute.gpus)
        .resources(num_gpus=0)
        .reporting(
            min_time_s_per_iteration=0,
            min_sample_timesteps_per_iteration=min(_STEPS_PER_ITERATION, config.stop.env_steps),
            log_gradients=False,
        )
        .debugging(seed=config.seed, log_sys_usage=False)
    )
    changes: dict[str, Any] = config.model_dump(mode="json", include={"rllib"})["rllib"]
    model_config = changes.pop("model_config", None) or {}
    _check_types(changes, vars(settings) | {"train_batch_size_per_learner": 0}, "rllib")
    _check_types(model_config, dataclasses.asdict(DefaultModelConfig()), "rllib.model_config")
    if replay := changes.pop("replay_buffer_config", None):
        _check_types(replay, settings.replay_buffer_config, "rllib.replay_buffer_config")
        settings.replay_buffer_config = settings.replay_buffer_config | replay
    if "train_batch_size" in changes:
        changes["train_batch_size_per_learner"] = changes.pop("train_batch_size")
    if model_config.get("use_lstm"):
        model_config.setdefault("max_seq_len", DefaultModelConfig.max_seq_len)  # RLlib does not fill this one in
    return settings.update_from_dict(changes).rl_module(model_config=model_config, rl_module_spec=spec)


def make_algorithm_config(config: RllibConfig) -> AlgorithmConfig:
    """Return the settings for training, apart from the env."""
    groups = [group for group in config.policy_groups if group.is_trained]
    if not groups:
        raise SkysweepError("scenario.groups: expected a group to train, got only scripts and frozen runs")
    settings, is_team = make_single_agent_config(groups[0].config), len(config.policy_names) > 1
    specs = {group.name: make_module_spec(group.config) for group in groups}
    if replay := getattr(settings, "replay_buffer_config", None):
        if (buffer_type := str(replay["type"]).removeprefix("MultiAgent")) not in _REPLAY_BUFFER_TYPES:
            expected = " or ".join(_REPLAY_BUFFER_TYPES)
            raise SkysweepError(f"rllib.replay_buffer_config.type: expected {expected}, got {replay['type']!r}")
        replay["type"] = f"MultiAgent{buffer_type}" if is_team else buffer_type
        has_capacity = "capacity" in (config.rllib.get("replay_buffer_config") or {})  # type: ignore[operator]
        if not has_capacity and any(spec.catalog_class for spec in specs.values()):
            step_bytes = sum(group.count * ObservationPacker(group.config).space.sample().nbytes for group in groups)
            replay["capacity"] = min(replay["capacity"], _DEFAULT_IMAGE_BUFFER_BYTES // step_bytes)
    if not is_team:
        return settings.env_runners(gym_env_vectorize_mode="vector_entry_point")
    if config.algorithm == "DreamerV3":
        raise SkysweepError(f"algorithm: DreamerV3 trains a lone UAV, got {len(config.policy_names)} UAVs")
    policy_of_uav = dict(zip(config.scenario.uav_names, config.policy_names, strict=True))
    module_specs = {name: dataclasses.replace(specs[group.name]) for group in groups for name in group.policy_names}
    settings.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=module_specs))
    return settings.multi_agent(policies=list(module_specs), policy_mapping_fn=lambda uav, *_, **__: policy_of_uav[uav])


def _check_types(section: Any, defaults: Mapping[str, Any], name: str) -> None:
    """RLlib would fail on a value of the wrong type only during training."""
    if not isinstance(section, dict):
        raise SkysweepError(f"{name}: expected a mapping, got {section!r:.60}")
    for key, value in section.items():
        if isinstance(defaults.get(key), bool | int | float) and isinstance(value, str | dict) and value != "auto":
            expected = "true or false" if isinstance(defaults[key], bool) else "a number"
            raise SkysweepError(f"{name}.{key}: expected {expected}, got {value!r:.60}")
