"""Settings of a trial that one of RLlib's stock algorithms trains."""

import copy
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, field_validator, model_validator

from .rl_trial import RlTrialConfig
from .rllib_keys import iter_ineffective_keys

_ACTOR_KEYS = ("model_config", "dueling", "num_atoms", "v_min", "v_max", "model_size", "symlog_obs")


class RllibConfig(RlTrialConfig):
    kind: Literal["rllib"] = "rllib"
    """Marks this config as one that trains a team with one of RLlib's algorithms."""
    algorithm: Literal["SAC", "DQN", "TQC", "PPO", "APPO", "IMPALA", "DreamerV3"] = "SAC"
    """The RLlib algorithm."""
    rllib: dict[str, JsonValue] = Field(default_factory=dict)
    """Its settings, by their names in RLlib's `AlgorithmConfig`. The layers are under `model_config`."""
    reward_scale: PositiveFloat = 0.05
    """Multiplies rewards for the learner. Logged returns are unscaled."""
    image_encoder: Literal["convolutions", "average"] = "convolutions"
    """How an image of over 512 pixels is read: by PPO's encoder, or averaged down to about 512 pixels."""

    @classmethod
    def from_stored(cls, data: dict[str, Any], source: str) -> Self:
        """Earlier releases averaged every image, and stored RLlib settings that had no effect."""
        if "image_encoder" not in data:
            data = copy.deepcopy(data) | {"image_encoder": "average"}
            algorithm, settings = data.get("algorithm", "SAC"), data.get("rllib", {})
            if algorithm in ("SAC", "TQC"):
                settings.pop("train_batch_size", None)
            for (*section, key), _ in list(iter_ineffective_keys(algorithm, settings)):
                (settings.get(section[0], {}) if section else settings).pop(key, None)
        return super().from_stored(data, source)

    @field_validator("rllib", mode="before")
    @classmethod
    def _accept_empty_section(cls, settings: Any) -> Any:
        return {} if settings is None else settings

    @model_validator(mode="after")
    def _reject_ineffective_keys(self) -> Self:
        for path, explanation in iter_ineffective_keys(self.algorithm, self.rllib):
            raise ValueError(f"rllib.{'.'.join(path)}: {explanation}")
        return self

    @property
    def uses_convolutions(self) -> bool:
        """DreamerV3 builds its own networks, so it always gets averaged images."""
        return self.image_encoder == "convolutions" and self.algorithm != "DreamerV3"

    @property
    def actor_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "kind": self.kind,
            "algorithm": self.algorithm,
            "network.frames": self.network.frames,
        }
        settings |= {f"rllib.{key}": self.rllib.get(key) for key in _ACTOR_KEYS}
        has_images = any(spec.form == "image" and spec.size > 512 * spec.shape[0] for spec in self.input_specs.values())
        return settings | {"image_encoder": self.image_encoder if has_images else None}
