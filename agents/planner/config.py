"""Settings of the planner's trials. Table 1 of the paper is `planner-paper.yaml`, and Table 5 is `DqnConfig`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ...core.settings import Settings
from ...envs.simulators.airsim.config import AirSimConfig
from ..trial import TrialSettings

MAX_TRAINING_CELLS = 50_000_000


class Network(Settings):
    """The Value Iteration Network."""

    iterations: int = Field(40, ge=1, le=256)
    """Rounds of value iteration, which is how many moves far the network can see."""
    hidden: int = Field(16, ge=1, le=1024)
    """Channels of the first convolution."""
    reward_channels: int = Field(2, ge=1, le=16)
    """Channels of the reward map."""
    q_channels: int = Field(9, ge=9, le=64)
    """Channels that each round takes the maximum of."""
    transitions: Literal["stochastic", "free"] = "stochastic"
    """`stochastic` keeps each kernel a distribution, with one Q channel per move; `free` is the paper's."""


class PlannerDataConfig(Settings):
    size: int = Field(16, ge=8, le=64)
    """Side of the training maps, their blocked border included."""
    maps: int = Field(4000, ge=1)
    """How many maps are generated."""
    wall_share: float = Field(0.5, ge=0, le=1)
    """Fraction of those maps that also hold long walls."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        """Runs of format 1 store `cities`, the maps of a second network."""
        return {key: value for key, value in data.items() if key != "cities"} if isinstance(data, dict) else data


class PlannerOptimiserConfig(Settings):
    lr: PositiveFloat = 0.02
    """Adam's first learning rate."""
    lr_end_share: float = Field(0.02, ge=0, le=1)
    """The learning rate decays linearly to this fraction of `lr` at the end of the run."""
    batch: int = Field(1900, ge=1, le=500_000)
    """Samples per update, rounded to whole maps. Every cell that can reach its map's goal is a sample."""
    ramp_share: float = Field(0.5, ge=0, le=1)
    """Fraction of the run over which the iteration count and the samples' goal distance rise to their maximum."""
    value_weight: NonNegativeFloat = 0.01
    """Weight of the loss between the value map and the true distances. The paper uses only the move loss."""


class PlannerEvaluationConfig(Settings):
    maps: int = Field(5000, ge=1, le=1_000_000)
    """Unseen small maps of each kind, flown after training."""
    routes: int = Field(100, ge=1, le=100_000)
    """Routes through unseen generated cities."""


class EpochStopConfig(Settings):
    epochs: int = Field(20, ge=1)
    """Passes over the training maps."""


class PlannerConfig(TrialSettings):
    progress_metric: ClassVar[str] = "train/move_accuracy"
    final_metric: ClassVar[str] = "eval/success_rate"

    kind: Literal["planner"] = "planner"
    """Marks this config as one that trains the planner's network."""
    network: Network = Network()
    """The size of the value iteration network."""
    data: PlannerDataConfig = PlannerDataConfig()
    """The maps to train on."""
    optimiser: PlannerOptimiserConfig = PlannerOptimiserConfig()
    """The learning rate, the batch and the loss."""
    evaluation: PlannerEvaluationConfig = PlannerEvaluationConfig()
    """How the network is scored after training."""
    stop: EpochStopConfig = EpochStopConfig()
    """When training ends."""

    @model_validator(mode="after")
    def _check_data_size(self) -> Self:
        if (cell_count := self.data.maps * self.data.size**2) > MAX_TRAINING_CELLS:
            raise ValueError(
                f"data.maps * data.size**2: expected at most {MAX_TRAINING_CELLS:,} cells, got {cell_count:,}"
            )
        return self

    @property
    def total_steps(self) -> int:
        return self.stop.epochs


class PlannerMethodConfig(Settings):
    """The planning method and its parameters."""

    name: Literal["fisheye", "fisheye-paper", "multilayer", "vin", "astar"] = "fisheye"
    """The command sets it from `--method`."""
    refresh: int | None = Field(None, ge=1)
    """Moves after which the global map is rebuilt. By default 16 for `fisheye`, and 128 for the paper's methods."""
    sections: int = Field(512, ge=64, le=16_384)
    """`fisheye`: the size limit of the global map, in obstacle-free sections. A cluttered section costs more."""
    memory: NonNegativeFloat = 0.25
    """`fisheye`: what each move already flown in a section adds to the cost of crossing it."""
    obstacle_factor: float | None = Field(None, ge=0, lt=1)
    """The paper's methods: a section with a larger fraction of blocked cells is an obstacle. By default, each global
    map takes the smallest factor that leaves a path to the goal."""
    magnification: float | None = Field(None, ge=1, le=8)
    """`fisheye-paper`: each ring of sections is this much wider than the last. By default, enough to cover the map."""
    layers: int | None = Field(None, ge=2, le=6)
    """`multilayer`: by default, the fewest that cover the map."""


class FlightSettings(PlannerMethodConfig):
    """A planning method, and the simulated UAV that executes it in a scene."""

    prior_map: bool = False
    """The UAV starts with the scene's map. Otherwise it takes unseen ground to be free."""
    surprises: int = Field(0, ge=0, le=100)
    """Obstacles that appear ahead of the UAV in mid-flight."""
    speed_mps: float = Field(2, ge=0.25, le=10)
    """The speed that the UAV is told to fly."""
    margin: int = Field(3, ge=0, le=10)
    """Metres around each obstacle that the planner treats as blocked."""
    lidar_beams: int = Field(360, ge=8, le=3600)
    """Beams in the one level sweep of each step."""
    lidar_range: float = Field(40, gt=0, le=200)
    """The lidar's maximum range in metres."""
    simulator: Literal["embedded", "airsim"] = "embedded"
    """The simulator backend."""
    airsim: AirSimConfig = AirSimConfig()
    """How to reach AirSim, for `simulator=airsim`."""


class StepStopConfig(Settings):
    env_steps: int = Field(16_000, ge=1)
    """Moves to train for."""


class DqnConfig(TrialSettings):
    progress_metric: ClassVar[str] = "train/success_rate"
    final_metric: ClassVar[str] = "eval/success_rate"

    kind: Literal["dqn"] = "dqn"
    """Marks this config as one that trains the Fisheye paper's DQN baseline on grid maps."""
    size: int = Field(16, ge=8, le=256)
    """Side of the maps; the paper tries 16 and 200."""
    maps: int = Field(1, ge=1, le=1000)
    """How many maps it trains in; the paper tries 1 and 5."""
    epsilon: float = Field(0.1, ge=0, le=1)
    """Fraction of moves made at random."""
    lr: PositiveFloat = 1e-4
    """Adam's learning rate."""
    batch: int = Field(10, ge=1, le=4096)
    """Moves replayed in each update."""
    gamma: float = Field(0.5, gt=0, le=1)
    """The discount for each move."""
    moves_per_update: int = Field(4, ge=1, le=1000)
    """New moves made between two updates."""
    episodes: int = Field(200, ge=1, le=100_000)
    """Flown after training, in the training maps and again in unseen ones."""
    stop: StepStopConfig = StepStopConfig()
    """When training ends."""

    @property
    def total_steps(self) -> int:
        return self.stop.env_steps
