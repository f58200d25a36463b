"""The reinforcement learning trial kinds. Each imports its trainer on use, so that reading a config stays fast."""

from pathlib import Path
from typing import Any

from .config.ppo import FfPpoConfig
from .config.rl_trial import RlTrialConfig
from .config.rllib import RllibConfig
from .trial import Summary, Surroundings, Trainer, TrialConfig


class RlTrial(RlTrialConfig, TrialConfig):
    @property
    def is_evaluated(self) -> bool:
        return self.evaluation.episodes > 0

    def get_effective_settings(self) -> dict[str, Any]:
        settings = self.model_dump(
            mode="json", exclude={"airsim", "ardupilot", "mujoco", "variation"} - {self.simulator}
        )
        settings["variation"] = self.for_training().scenario.randomise.model_dump(mode="json")
        settings["compute"]["worlds"] = self.worlds
        if not self.detects:
            del settings["detector"], settings["detector_weights"], settings["evaluation"]["detector"]
        return settings

    def evaluate_again(self, model: Path, surroundings: Surroundings) -> Summary | None:
        from .evaluation.final_evaluation import reevaluate_model

        return reevaluate_model(self.with_local_inputs(surroundings.inputs), model, surroundings)

    def check(self, inputs: dict[str, Path]) -> None:
        from .common.config_checks import check_components

        check_components(self, inputs)


class PpoTrial(FfPpoConfig, RlTrial):
    @property
    def needs_ray(self) -> bool:
        return len(self.bundles()) > 1

    def get_effective_settings(self) -> dict[str, Any]:
        settings = super().get_effective_settings()
        if self.is_scripted:
            return {key: value for key, value in settings.items() if key not in ("ppo", "network", "stop")}
        ppo, network = settings["ppo"], settings["network"]
        ppo |= {"batch": self.batch, "min_fragment": None, "position_weight": self.position_weight}
        settings["compute"]["overlap"] = self.overlaps
        configs = [group.config for group in self.policy_groups if not group.script]
        has_images = any(spec.dtype == "uint8" for config in configs for spec in config.input_specs.values())
        is_custom = any(config.network.custom for config in configs)
        for section, keys, is_used in (
            (ppo, ["sequence"], any(config.network.memory != "none" for config in configs)),
            (ppo, ["kl_target"], self.ppo.kl_weight > 0),
            (network, ["parallax"], has_images or is_custom),
            (network, ["box_encoding"], self.detects or is_custom),
            (settings["evaluation"], ["selection_episodes"], self.evaluation.candidates > 1),
        ):
            section |= {} if is_used else dict.fromkeys(keys)
        return settings

    def import_trainer(self) -> None:
        if not self.is_scripted:
            from .ppo import trainer  # noqa: F401

    def trainer(self, surroundings: Surroundings) -> Trainer:
        config = self.with_local_inputs(surroundings.inputs)
        if self.is_scripted:
            from .ppo.scripted import ScriptTrainer

            return ScriptTrainer(config, surroundings)
        from .ppo.trainer import PpoTrainer

        return PpoTrainer(config, surroundings)


class RllibTrial(RllibConfig, RlTrial):
    def trainer(self, surroundings: Surroundings) -> Trainer:
        from .rllib.trainer import RllibTrainer

        return RllibTrainer(self.with_local_inputs(surroundings.inputs), surroundings)

    def check(self, inputs: dict[str, Path]) -> None:
        from .policies.rllib.algorithm_config import make_algorithm_config
        from .policies.rllib.module_policy import RllibPolicy

        make_algorithm_config(self)
        for group in self.policy_groups:
            if not group.script:
                RllibPolicy(group.config)  # RLlib validates its settings only when it builds a module from them
        super().check(inputs)
