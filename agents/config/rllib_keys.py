"""Which of RLlib's settings take effect in a trial. RLlib accepts many more, and ignores them without an error."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...core.settings import suggest_name

# Settings that follow from the rest of the config, or that RLlib has replaced, and what to use instead.
_REPLACEMENTS = {
    **dict.fromkeys(["env", "env_config"], "scenario"),
    **dict.fromkeys(["num_envs_per_env_runner", "num_env_runners", "gym_env_vectorize_mode"], "compute.worlds"),
    **dict.fromkeys(["num_learners", "num_aggregator_actors_per_learner"], "compute.threads"),
    **dict.fromkeys(["num_gpus", "num_gpus_per_learner"], "compute.gpus"),
    **dict.fromkeys(["policies", "policy_mapping_fn"], "network.shared"),
    **dict.fromkeys(["model", "hiddens", "q_model_config", "policy_model_config"], "rllib.model_config"),
    "seed": "seed",
    "clip_rewards": "reward_scale and the weights under reward",
    "count_steps_by": "stop.env_steps, which counts environment steps",
    "evaluation_interval": "evaluation",
    "exploration_config": "rllib.epsilon",
    "observation_filter": "the sensors' own scales",
    "sgd_minibatch_size": "rllib.minibatch_size",
    "num_sgd_iter": "rllib.num_epochs",
    "vf_share_layers": "rllib.model_config.vf_share_layers",
}
_COMMON = """gamma rollout_fragment_length batch_mode explore normalize_actions clip_actions torch_skip_nan_gradients
    min_sample_timesteps_per_iteration min_train_timesteps_per_iteration min_time_s_per_iteration log_gradients
    torch_compile_learner torch_compile_learner_what_to_compile torch_compile_learner_dynamo_backend
    torch_compile_learner_dynamo_mode policies_to_train"""
_MODEL_FREE = """model_config train_batch_size_per_learner train_batch_size grad_clip grad_clip_by
    algorithm_config_overrides_per_module"""
_REPLAY = f"""{_MODEL_FREE} replay_buffer_config n_step tau target_network_update_freq training_intensity
    num_steps_sampled_before_learning_starts"""
_SOFT_ACTOR_CRITIC = f"{_REPLAY} actor_lr critic_lr alpha_lr initial_alpha target_entropy"
_ON_POLICY = f"{_MODEL_FREE} lr num_epochs minibatch_size shuffle_batch_per_epoch vf_loss_coeff entropy_coeff"
_VTRACE = f"{_ON_POLICY} vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold broadcast_interval learner_queue_size"
_CLIPPED = "clip_param use_kl_loss kl_coeff kl_target"
_ALGORITHM_KEYS = {
    "SAC": f"{_SOFT_ACTOR_CRITIC} twin_q",
    "TQC": f"{_SOFT_ACTOR_CRITIC} n_quantiles n_critics top_quantiles_to_drop_per_net",
    "DQN": f"{_REPLAY} lr epsilon dueling double_q num_atoms v_min v_max td_error_loss_fn",
    "PPO": f"{_ON_POLICY} {_CLIPPED} lambda_ use_critic vf_clip_param",
    "IMPALA": _VTRACE,
    "APPO": f"""{_VTRACE} {_CLIPPED} tau target_network_update_freq use_circular_buffer circular_buffer_num_batches
        circular_buffer_iterations_per_batch simple_queue_size""",
    "DreamerV3": """replay_buffer_config model_size training_ratio world_model_lr actor_lr critic_lr batch_size_B
        batch_length_T horizon_H gae_lambda entropy_scale return_normalization_decay train_actor symlog_obs
        world_model_grad_clip_by_global_norm critic_grad_clip_by_global_norm actor_grad_clip_by_global_norm""",
}
_INITIALISERS = ("kernel_initializer", "kernel_initializer_kwargs", "bias_initializer", "bias_initializer_kwargs")


def iter_ineffective_keys(algorithm: str, settings: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the path of each key in `settings` that `algorithm` does not know or ignores, with an explanation."""
    yield from _check_section((), settings, _list_algorithm_keys(algorithm, settings), algorithm)
    for name, list_keys in (("model_config", _list_model_keys), ("replay_buffer_config", _list_replay_keys)):
        if isinstance(section := settings.get(name), Mapping):
            yield from _check_section((name,), section, list_keys(algorithm, section), algorithm)


def _check_section(
    prefix: tuple[str, ...], section: Mapping[str, Any], conditions: Mapping[str, str], algorithm: str
) -> Iterator[tuple[tuple[str, ...], str]]:
    """`conditions` maps each known key to the unmet condition under which it would take effect, or to ''."""
    for key in section:
        if not prefix and key in _REPLACEMENTS:
            yield (key,), f"cannot be set here; use {_REPLACEMENTS[key]}"
        elif key not in conditions:
            yield (*prefix, key), f"unknown key, or one that {algorithm} ignores; {suggest_name(key, conditions)}"
        elif conditions[key]:
            yield (*prefix, key), f"cannot take effect {conditions[key]}"


def _list_algorithm_keys(algorithm: str, settings: Mapping[str, Any]) -> dict[str, str]:
    conditions = dict.fromkeys(f"{_ALGORITHM_KEYS[algorithm]} {_COMMON}".split(), "")
    for keys, is_met, condition in (
        ("train_batch_size", "train_batch_size_per_learner" not in settings, "beside train_batch_size_per_learner"),
        ("v_min v_max", settings.get("num_atoms", 1) != 1, "unless num_atoms is above 1"),
        ("kl_coeff kl_target", settings.get("use_kl_loss", algorithm == "PPO"), "without use_kl_loss"),
    ):
        conditions |= {key: condition for key in keys.split() if key in conditions and not is_met}
    return conditions


def _list_model_keys(algorithm: str, model: Mapping[str, Any]) -> dict[str, str]:
    def list_layer_keys(prefix: str) -> list[str]:
        return [f"{prefix}_{suffix}" for suffix in ("hiddens", "activation", *_INITIALISERS)]

    keys = [*list_layer_keys("fcnet"), "fcnet_use_layernorm", "head_fcnet_hiddens"]
    if algorithm == "DQN":
        keys += list_layer_keys("head_fcnet")[2:]
    else:
        keys += ["free_log_std", "log_std_clip_param"]
    conditions = dict.fromkeys(keys, "")
    conditions["head_fcnet_activation"] = "" if model.get("head_fcnet_hiddens") else "without head_fcnet_hiddens"
    if algorithm in ("SAC", "TQC", "DQN"):
        conditions["use_lstm"] = (
            f"with {algorithm}, whose recurrent version fails in RLlib" if model.get("use_lstm") else ""
        )
        return conditions | dict.fromkeys(() if algorithm == "DQN" else list_layer_keys("fusionnet"), "")
    lstm_keys = ["max_seq_len", "lstm_cell_size", *(f"lstm_{suffix}" for suffix in _INITIALISERS)]
    conditions |= dict.fromkeys(lstm_keys, "" if model.get("use_lstm") else "without use_lstm")
    return conditions | dict.fromkeys(["use_lstm", "vf_share_layers", "head_fcnet_use_layernorm"], "")


def _list_replay_keys(algorithm: str, replay: Mapping[str, Any]) -> dict[str, str]:
    is_prioritised = algorithm != "DreamerV3" and "Prioritized" in str(replay.get("type", "Prioritized"))
    condition = "" if is_prioritised else "unless type is PrioritizedEpisodeReplayBuffer"
    return {"type": "", "capacity": "", "alpha": condition, "beta": condition}
