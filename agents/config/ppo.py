"""Settings of a PPO trial."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ...core.components import ComponentRegistry
from ...core.errors import SkysweepError
from ...core.settings import Settings
from ...envs.config.scene_config import RandomisationConfig
from ...envs.simulators.factory import POOLED_SIMULATORS
from ..baselines import SCRIPTS, Script
from .curriculum import CurriculumConfig
from .network import NetworkConfig
from .rl_trial import FinalEvaluation, ResourceConfig, RlTrialConfig
from .self_play import SelfPlayConfig

MAX_BATCH_BYTES = 7 * 10**9
_ACTOR_FIELDS = ("hidden", "convolutions", "channels", "box_encoding", "frames", "parallax", "memory", "custom")

_FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "variation": RandomisationConfig().model_dump(),
    "network": {"convolutions": "paper"},
    "ppo": {"min_fragment": 1, "position_weight": 0},
    "compute": {"overlap": False},
    "reward": {"detour": 0},
}


class PpoConfig(Settings):
    lr: PositiveFloat = 1e-3
    """Adam's learning rate at the start."""
    lr_end_share: float = Field(0, ge=0, le=1)
    """The learning rate moves in a straight line to this share of `lr` at the end of the run."""
    gamma: float = Field(0.98, gt=0, le=1)
    """The discount for each step."""
    gae_lambda: float = Field(0.9, ge=0, le=1)
    """Lower values trust the critic more."""
    clip: PositiveFloat = 0.2
    """How far from 1 an action's probability ratio may go before it earns no more."""
    batch: int = Field(1024, ge=1)
    """Team steps per update."""
    min_fragment: int = Field(16, ge=1, le=1024)
    """Where there are many worlds, the batch grows until each flies this many steps for an update."""
    minibatch: int = Field(256, ge=2)
    """One policy's UAV steps per gradient step."""
    epochs: int = Field(3, ge=1, le=100)
    """Passes over each batch."""
    sequence: int = Field(16, ge=2, le=256)
    """A network with memory is trained through this many steps at a time."""
    value_weight: NonNegativeFloat = 0.5
    """Of the critic's squared error in the loss."""
    entropy_weight: NonNegativeFloat = 0
    """Of a bonus for exploring."""
    position_weight: NonNegativeFloat | None = None
    """Of an auxiliary loss that teaches the actor's layers to tell where the UAV is. The actor is never told. By
    default 1.5 in the `marker` mission if the policy sees pictures and there are fixed obstacles, and otherwise 0."""
    kl_weight: NonNegativeFloat = 0
    """First value of the adaptive KL coefficient; 0 turns that term off."""
    kl_target: PositiveFloat = 0.01
    """The KL divergence per update towards which that coefficient steers."""
    grad_clip: PositiveFloat | None = 0.5
    """The greatest norm of a gradient."""
    reward_scale: PositiveFloat = 0.05
    """Multiplies rewards for the learner. Logged returns are unscaled."""
    log_std: float = Field(-0.5, ge=-5, le=2)
    """Exploration noise at the start."""
    log_std_drop: NonNegativeFloat = 0.8
    """Taken off the log of the noise, evenly over the run."""


class PpoCompute(ResourceConfig):
    env_runners: int = Field(0, ge=0, le=1024)
    """Ray actors that share the worlds; with 0 the trial's own process flies them."""
    learners: int = Field(1, ge=1, le=256)
    """Ray actors that share the worlds and the update, each with `threads` CPUs and `gpus` of a GPU."""
    overlap: bool | None = None
    """Fly the next batch during each update, with weights that are one update old. By default on AirSim and SITL."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` uses bfloat16 in the paper's convolutions where the processor has it."""
    arrays: Literal["auto", "torch"] = "auto"
    """`torch` runs the embedded simulator on tensors even without a GPU, to try code that is meant for one."""
    new_layouts: int = Field(32, ge=1, le=100_000)
    """The most layouts that are drawn for each update on the embedded simulator. Further episodes reuse layouts."""


class PpoEvaluation(FinalEvaluation):
    candidates: int = Field(1, ge=1, le=20)
    """How many late checkpoints compete to be the one kept."""
    selection_episodes: int = Field(200, ge=1, le=100_000)
    """Episodes that decide between them, apart from the reported ones."""


class FfPpoConfig(RlTrialConfig):
    kind: Literal["ffppo"] = "ffppo"
    """Marks this config as one that trains a team with skysweep's PPO, which is the default."""
    script: Annotated[Script, ComponentRegistry(Script, SCRIPTS)] | None = None
    """Train nothing, and score a script: `lanes`, `pursuit`, `velocity-obstacles`, `straight`, `racing-line` or
    `module:Class`."""
    network: NetworkConfig = NetworkConfig()
    """What the policies see, their layers, and the critic."""
    ppo: PpoConfig = PpoConfig()
    """The learner's settings."""
    curriculum: CurriculumConfig | None = None
    """Scenario fields and reward weights that change over the run."""
    self_play: SelfPlayConfig | None = None
    """For opposed groups: pools of past opponents, and fixed ones to measure progress against."""
    compute: PpoCompute = PpoCompute()
    """How many worlds fly at once, and what the trial asks Ray for."""
    evaluation: PpoEvaluation = PpoEvaluation()
    """How the checkpoint to keep is chosen, and how it is scored after training."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.compute.env_runners > self.compute.worlds:
            raise ValueError("compute.env_runners: exceeds compute.worlds; give each runner at least one world")
        if self.compute.learners > 1 and (self.compute.env_runners or self.compute.learners > self.worlds):
            raise ValueError(
                f"compute.learners: each of {self.compute.learners} runs its own worlds, so expected "
                f"compute.env_runners=0 and at least as many worlds, got {self.compute.env_runners} and {self.worlds}"
            )
        if (size := self.batch * self.step_bytes) > MAX_BATCH_BYTES and not self.compute.gpus:
            raise ValueError(
                f"ppo.batch: holds {size / 1e9:,.1f} GB of observations, past the limit of {MAX_BATCH_BYTES / 1e9:g}; "
                "lower it or compute.worlds"
            )
        return self

    @model_validator(mode="after")
    def _check_curriculum(self) -> Self:
        if self.curriculum:
            if unknown := self.curriculum.end.keys() - self.curriculum.start.keys():
                raise ValueError(f"curriculum.end: expected keys of curriculum.start, got {min(unknown)!r}")
            try:
                levels = [self.get_level_config(level) for level in (0, self.curriculum.levels - 1)]
            except SkysweepError as error:
                raise ValueError(str(error)) from None
            if any(_get_signature(level) != _get_signature(self) for level in levels):
                raise ValueError("curriculum: expected every level to have the same UAVs, sensor sizes and action")
        return self

    @model_validator(mode="after")
    def _check_self_play(self) -> Self:
        if not self.self_play:
            return self
        groups, scripts = self.scenario.groups, [*self.self_play.scripts.items(), *self.self_play.references.items()]
        if len(groups) < 2 or (unknown := dict(scripts).keys() - groups.keys()):
            got = f"one for {min(unknown)!r}" if len(groups) > 1 else f"{len(groups)} groups"
            raise ValueError(
                f"self_play: expected two or more groups, and scripts and references only for those, got {got}"
            )
        trained_groups = [group.name for group in self.policy_groups if group.is_trained]
        min_env_count = 1 + len(self.self_play.list_matchups(trained_groups))
        if self.compute.env_runners or self.compute.learners > 1 or self.worlds < min_env_count:
            raise ValueError(
                f"self_play: expected compute.env_runners=0, compute.learners=1 and at least {min_env_count} worlds, "
                f"got {self.compute.env_runners}, {self.compute.learners} and {self.worlds}"
            )
        for name, script in scripts:
            self.get_scripted_config({name: script})
        return self

    def get_scripted_config(self, scripts: dict[str, str]) -> Self:
        """Return the config without self-play, in which each group in `scripts` is flown by its script."""
        policies = {f"scenario.groups.{name}.policy": f"script:{script}" for name, script in scripts.items()}
        return self.changed({"self_play": None, **policies}, "self_play")

    def get_level_config(self, level: int) -> Self:
        """Return the config of one level of the curriculum, or this one if there is none."""
        if not self.curriculum:
            return self
        data = self.model_dump(mode="json")
        data["reward"] = {
            name: float(term.weights[0]) for name, term in self.get_task_config().get_rewards().items()
        } | data["reward"]
        final_values = {key: _get_dotted(data, key) for key in self.curriculum.start}
        return self.changed(self.curriculum.compute_values(level, final_values) | {"curriculum": None}, "curriculum")

    @classmethod
    def from_stored(cls, data: dict[str, Any], source: str) -> Self:
        if "variation" not in data:
            data = data | {name: {**data.get(name, {}), **then} for name, then in _FORMAT_1_DEFAULTS.items()}
        return super().from_stored(data, source)

    @property
    def is_scripted(self) -> bool:
        """Whether no group has anything to train."""
        return not any(group.is_trained for group in self.policy_groups)

    @property
    def total_steps(self) -> int:
        return 1 if self.is_scripted else super().total_steps

    @property
    def step_bytes(self) -> int:
        """The size of one team step's observations."""
        groups = self.policy_groups
        return sum(spec.zeros().nbytes * group.count for group in groups for spec in group.config.input_specs.values())

    @property
    def actor_settings(self) -> dict[str, Any]:
        network = self.network.model_dump(mode="json")
        return {"kind": self.kind} | {f"network.{key}": network[key] for key in _ACTOR_FIELDS}

    @property
    def runners(self) -> int:
        return min(self.compute.env_runners, self.worlds)

    @property
    def batch(self) -> int:
        return max(self.ppo.batch, self.worlds * self.ppo.min_fragment)

    @property
    def overlaps(self) -> bool:
        if self.simulator_device == "cuda" or self.compute.learners > 1:
            return False
        return self.simulator in POOLED_SIMULATORS if self.compute.overlap is None else self.compute.overlap

    @property
    def device(self) -> str:
        """The learner's torch device."""
        return "cuda" if self.compute.gpus else "cpu"

    @property
    def simulator_device(self) -> str | None:
        """The torch device of the environments in training, or None if they use NumPy."""
        if self.simulator != "embedded":
            return None
        return "cuda" if self.compute.gpus and not self.runners else "cpu" if self.compute.arrays == "torch" else None

    @property
    def cpus_to_sample(self) -> int:
        """Of `compute.threads`, when the trial's own process flies the worlds."""
        return max(1, self.compute.threads // 2) if self.overlaps else self.compute.threads

    @property
    def cpus_to_learn(self) -> int:
        shares_cpus = self.overlaps and not self.runners and self.simulator not in POOLED_SIMULATORS
        return max(1, self.compute.threads - self.cpus_to_sample * shares_cpus)

    @property
    def position_weight(self) -> float:
        if self.ppo.position_weight is not None:
            return self.ppo.position_weight
        sees_pictures = any(spec.dtype == "uint8" for spec in self.input_specs.values())
        return 1.5 * (sees_pictures and self.scenario.mission.localises_by_sight and bool(self.scenario.obstacles))

    @property
    def needs_truth(self) -> bool:
        return self.network.critic in ("state", "team") or self.position_weight > 0

    def get_learning_rate(self, team_steps: int) -> float:
        return self.ppo.lr * (1 - (1 - self.ppo.lr_end_share) * min(1, team_steps / self.stop.env_steps))

    def get_log_std(self, team_steps: int) -> float:
        return self.ppo.log_std - self.ppo.log_std_drop * min(1, team_steps / self.stop.env_steps)

    def bundles(self) -> list[dict[str, float]]:
        if self.compute.learners > 1:
            return [{"CPU": 1.0}, *super().bundles() * self.compute.learners]
        return [*super().bundles(), *({"CPU": 1.0} for _ in range(self.runners))]


def _get_dotted(data: Any, key: str) -> Any:
    try:
        for part in key.split("."):
            data = data[int(part) if isinstance(data, list) else part]
    except IndexError, KeyError, TypeError, ValueError:
        raise ValueError(f"curriculum.start: expected the key of a numeric field, got {key!r}") from None
    return data


def _get_signature(config: FfPpoConfig) -> list[Any]:
    return [
        (group.count, [spec.shape for spec in group.config.input_specs.values()], group.config.scenario.action.spec())
        for group in config.policy_groups
    ]
