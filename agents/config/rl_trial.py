"""Settings of a trial that flies a mission, apart from its learner's."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from ...core.components import ComponentRegistry
from ...core.errors import SkysweepError
from ...core.settings import Settings, make_name_validator, validate
from ...envs.config.scene_config import RandomisationConfig
from ...envs.config.specs import Spec
from ...envs.rewards import RewardWeights
from ...envs.scene.scenario import ScenarioField
from ...envs.scene.task_config import TaskConfig
from ...envs.sensors.sensor_set import get_stacked_specs
from ...envs.simulators.airsim.config import AirSimConfig
from ...envs.simulators.ardupilot.config import ArduPilotConfig
from ...envs.simulators.factory import SimulatorName
from ...envs.simulators.mujoco.config import MujocoConfig
from ..baselines import SCRIPTS, Script
from ..trial import TrialSettings
from .network import PolicyConfig
from .report_format import format_final_report

MAX_CPU_ENVS = 4096
_VISUAL = ("textures", "light", "sky", "dusk", "terrain", "shades", "scenery", "exposure")
_RANDOMISATION_FIELDS = RandomisationConfig.model_fields
LEARNED_DETECTORS = ("yolo", "calibrated")
DetectorName = Annotated[str, make_name_validator(*LEARNED_DETECTORS, "truth")]


class StopConfig(Settings):
    env_steps: int = Field(600_000, ge=1)
    """Team steps to train for."""


class TrainingRandomisationConfig(RandomisationConfig):
    """What training varies, on top of the scenario's own `randomise`. Evaluation flies the scenario as it is."""

    textures: Annotated[bool, _RANDOMISATION_FIELDS["textures"]] = True
    light: Annotated[float, _RANDOMISATION_FIELDS["light"]] = 0.4
    flight: Annotated[float, _RANDOMISATION_FIELDS["flight"]] = 0.1
    sky: Annotated[float, _RANDOMISATION_FIELDS["sky"]] = 0.3
    shades: Annotated[float, _RANDOMISATION_FIELDS["shades"]] = 0.7
    scenery: Annotated[int, _RANDOMISATION_FIELDS["scenery"]] = 16
    exposure: Annotated[float, _RANDOMISATION_FIELDS["exposure"]] = 0.2
    noise: Annotated[float, _RANDOMISATION_FIELDS["noise"]] = 0.02


class ResourceConfig(Settings):
    worlds: int = Field(32, ge=1, le=1 << 20)
    """Environments that run at once, in all. On AirSim, `airsim.instances` takes its place."""
    threads: int = Field(1, ge=1, le=256)
    """CPUs for the trial's own process."""
    gpus: float = Field(0, ge=0, le=1)
    """The trial's fraction of a GPU, on which its policies learn and the embedded simulator runs."""


class FinalEvaluation(Settings):
    episodes: int = Field(200, ge=0, le=1_000_000)
    """Unseen episodes flown after training."""
    detector: DetectorName = "yolo"
    """As the top-level `detector`."""
    pictures: bool = True
    """Log the plot of the flights and the animation."""


@dataclass(frozen=True)
class PolicyGroup[C]:
    """An agent group, with what flies it. `config` is the trial's, with this group's scenario and network."""

    name: str
    agents: slice
    config: C
    script: Script | None
    frozen_run: str | None
    policy_names: list[str]  # by UAV of the group

    @property
    def count(self) -> int:
        return self.agents.stop - self.agents.start

    @property
    def distinct_policy_names(self) -> list[str]:
        return [] if self.script else list(dict.fromkeys(self.policy_names))

    @property
    def is_trained(self) -> bool:
        return not (self.script or self.frozen_run)


class RlTrialConfig(TrialSettings):
    """A subclass adds its learner's settings, and may extend `network`, `compute` and `evaluation`."""

    progress_metric: ClassVar[str] = "train/success_rate"
    final_metric: ClassVar[str] = "eval/success_rate"

    scenario: ScenarioField = Field("three-gaps", validate_default=True)
    """A path, or the name of a shipped scenario."""
    simulator: SimulatorName = "embedded"
    """`embedded`, `airsim`, `mujoco`, `ardupilot`, or `module:name` of your own."""
    simulator_options: dict[str, Any] = Field(default_factory=dict)
    """For your own simulator, whose `Options` class types them."""
    detector: DetectorName = "calibrated"
    """Where boxes come from in training: `yolo`, `calibrated`, `truth`, or `module:name` of your own."""
    detector_weights: str | None = None
    """A `detector train` run, or a file of Ultralytics weights. By default, the shipped ones."""
    precise_position: bool = False
    """The paper's baseline: reward and arrival use the true distance to the target."""
    start_from: str | None = None
    """A run whose weights training starts from."""
    airsim: AirSimConfig = AirSimConfig()
    """How to reach AirSim, for `simulator: airsim`."""
    mujoco: MujocoConfig = MujocoConfig()
    """MuJoCo's options, for `simulator: mujoco`."""
    ardupilot: ArduPilotConfig = ArduPilotConfig()
    """How to start ArduCopter SITL, for `simulator: ardupilot`."""
    variation: TrainingRandomisationConfig = TrainingRandomisationConfig()
    """How training varies the world. `false` turns that off."""
    reward: RewardWeights = RewardWeights()
    """The weight of each of the mission's terms that is not to have its default, and terms of your own."""
    network: PolicyConfig = PolicyConfig()
    """What the policies see, and whether they share weights."""
    compute: ResourceConfig = ResourceConfig()
    """How many worlds fly at once, and what the trial asks Ray for."""
    evaluation: FinalEvaluation = FinalEvaluation()
    """How the team is scored after training."""
    stop: StopConfig = StopConfig()
    """When training ends."""

    @model_validator(mode="before")
    @classmethod
    def _switch_variation(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("variation") in (True, False, "on", "off"):
            return data | {"variation": {} if data["variation"] in (True, "on") else RandomisationConfig().model_dump()}
        return data

    @model_validator(mode="after")
    def _check_rewards_and_groups(self) -> Self:
        try:
            self.get_task_config().reward.check_names(self.scenario.mission)
            for group in self.policy_groups:
                if group.script:
                    group.script.check(group.config.scenario)
        except SkysweepError as error:
            raise ValueError(str(error)) from None
        if self.compute.worlds > MAX_CPU_ENVS and not self.compute.gpus:
            raise ValueError(
                f"compute.worlds: expected at most {MAX_CPU_ENVS} without a GPU, got {self.compute.worlds}"
            )
        return self

    @model_validator(mode="after")
    def _check_mesh_support(self) -> Self:
        if self.scenario.mesh and self.simulator == "airsim":
            raise ValueError("scenario.mesh: AirSim cannot load a 3D model; use simulator=embedded or mujoco")
        if self.scenario.mesh and self.simulator == "embedded" and self.compute.gpus:
            raise ValueError(
                f"scenario.mesh: runs only on a CPU, so expected compute.gpus=0, got {self.compute.gpus:g}"
            )
        return self

    @classmethod
    def from_stored(cls, data: dict[str, Any], source: str) -> Self:
        """Formats 1 and 2 flew a model that was fitted to AirSim, and varied nothing of a rigid body."""
        if isinstance(scenario := data.get("scenario"), dict) and "vehicle" not in scenario:
            variation = {**data.get("variation", {}), "vehicle": {}, "invalid_pixels": 0}
            data = data | {"scenario": scenario | {"vehicle": "airsim-fit"}, "variation": variation}
        return validate(cls, data, source)

    @property
    def total_steps(self) -> int:
        return self.stop.env_steps

    @property
    @abstractmethod
    def actor_settings(self) -> dict[str, Any]:
        """`kind`, and by dotted key each setting that trained weights need to stay as it was."""

    @property
    def worlds(self) -> int:
        by_simulator = {"airsim": self.airsim.worlds, "ardupilot": self.ardupilot.worlds}
        return by_simulator.get(self.simulator, self.compute.worlds)

    @property
    def policy_groups(self) -> list[PolicyGroup[Self]]:
        groups, uav_names = [], self.scenario.uav_names
        for group in self.scenario.agent_groups:
            kind, _, name = (group.config.policy or "").partition(":")
            changes = group.config.network | ({"shared": kind == "shared"} if kind in ("shared", "separate") else {})
            config = self
            if self.scenario.groups:
                source = f"scenario.groups.{group.name}.network"
                network = validate(type(self.network), self.network.model_dump() | changes, source)
                config = self.model_copy(update={"scenario": group.scenario, "network": network})
            script = (
                ComponentRegistry(Script, SCRIPTS).build(name) if kind == "script" else getattr(self, "script", None)
            )
            shared_name = group.name if self.scenario.groups else "shared"
            names = [shared_name] * group.count if config.network.shared else uav_names[group.agents]
            groups.append(PolicyGroup(group.name, group.agents, config, script, name if kind == "run" else None, names))  # type: ignore[arg-type]
        return groups

    def get_source_group(self, name: str) -> PolicyGroup[Self]:
        """Return the group whose weights another config's group `name` takes: its namesake, or the only group."""
        groups = {group.name: group for group in self.policy_groups}
        if len(groups) > 1 and name not in groups:
            raise SkysweepError(f"expected a run with the group {name!r}, got one with {', '.join(groups)}")
        return groups.get(name) or next(iter(groups.values()))

    @property
    def policy_names(self) -> list[str]:
        """The policy that flies each UAV."""
        return [name for group in self.policy_groups for name in group.policy_names]

    @property
    def input_specs(self) -> dict[str, Spec]:
        """What each policy takes."""
        specs = get_stacked_specs(self.scenario.observation_specs, self.network.stacked)
        return {name: specs[name] for name in self.network.seen(list(specs))}

    @property
    def detects(self) -> bool:
        return self.get_task_config().detects

    @property
    def detector_in_use(self) -> str:
        return self.detector if self.detects else "none"

    @property
    def uses_yolo(self) -> bool:
        return self.detects and not {self.detector, self.evaluation.detector}.isdisjoint(LEARNED_DETECTORS)

    def get_task_config(self, without: tuple[str, ...] = ()) -> TaskConfig:
        reward = self.reward.over(self.scenario.mission.training_weights)
        return TaskConfig(self.scenario, reward, self.precise_position, without)

    def for_training(self) -> Self:
        """Looks are varied only where a camera can see them."""
        scenario, variation = self.scenario, RandomisationConfig(**self.variation.model_dump())
        specs = [spec for group in self.policy_groups for spec in group.config.input_specs.values()]
        if not (self.detects or any(spec.dtype == "uint8" for spec in specs)):
            variation = variation.model_copy(update={name: getattr(RandomisationConfig(), name) for name in _VISUAL})
        changes = {"randomise": scenario.randomise.merge_maximum(variation), "mission": scenario.mission.for_training()}
        return self.model_copy(update={"scenario": scenario.model_copy(update=changes)})

    def with_local_inputs(self, inputs: dict[str, Path]) -> Self:
        """Return the config with this machine's copies of the scenario's city and mesh."""
        files = {"scenario.city": self.scenario.city, "scenario.mesh": self.scenario.mesh_file}
        changes = {key: str(inputs[name]) for key, name in files.items() if name in inputs}
        return self.changed(changes, "") if changes else self

    def get_evaluation_config(self) -> Self:
        return self.model_copy(update={"detector": self.evaluation.detector})

    def get_detector_weights(self, inputs: dict[str, Path]) -> Path | None:
        """The detector's; None for the shipped ones."""
        return inputs[self.detector_weights] if self.detector_weights else None

    def describe(self, report: dict[str, Any]) -> list[str]:
        return list(format_final_report(report["evaluation"])) if report.get("evaluation") else []

    def bundles(self) -> list[dict[str, float]]:
        return [{"CPU": self.compute.threads} | ({"GPU": self.compute.gpus} if self.compute.gpus else {})]

    def inputs(self) -> list[str]:
        names = (
            self.detector_weights,
            self.start_from,
            self.mujoco.textures,
            self.scenario.city,
            self.scenario.mesh_file,
        )
        return [str(name) for name in (*names, *(group.frozen_run for group in self.policy_groups)) if name]
