"""The `sweep:` section of a config."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, PositiveFloat, SerializeAsAny, model_validator

from ...core.errors import SkysweepError
from ...core.settings import Settings, validate

MAX_TRIALS = 100_000
VARIANT = "variant"  # the dimension that `variants` adds to the space
SINGLE_RUN_KEYS = ("retries", "checkpoint_s", "stall_s", "callbacks")
EXECUTION_KEYS = ("budget.steps", "budget.time_s", "concurrency", "resources", *SINGLE_RUN_KEYS)
"""Keys that control execution and not training, so that they may change when a sweep is resumed."""
_MIN_ADAPTIVE_ROUNDS = 6
_MAX_CONCURRENT_ADAPTIVE_SETTINGS = 10  # without `budget.trials`


class RangeConfig(Settings):
    """An interval to sample from. It gives integers if the field takes only those."""

    low: float
    """The lower bound."""
    high: float
    """The upper bound."""
    log: bool = False
    """Sample log-uniformly."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, got low={self.low:g} and high={self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"expected low > 0 with log: true, got {self.low:g}")
        return self


def _parse_dimension(value: Any) -> RangeConfig | list[Any]:
    if isinstance(value, list | tuple) and value:
        if any(choice in value[:index] for index, choice in enumerate(value)):
            raise ValueError(f"expected distinct values, got {value!r:.60}; to repeat a setting, use sweep.seeds")
        return list(value)
    if isinstance(value, RangeConfig) or (isinstance(value, dict) and value.keys() & {"low", "high"}):
        try:
            return validate(RangeConfig, value, "")
        except SkysweepError as error:
            raise ValueError(str(error)) from None
    raise ValueError(f"give a dotted key, such as ppo.lr, with a list of values or {{low, high}}; got {value!r:.60}")


Dimension = SerializeAsAny[Annotated[RangeConfig | list[Any], PlainValidator(_parse_dimension)]]


class Plugin(Settings):
    """A Ray Tune class or your own subclass. A plain string is short for a name without arguments."""

    name: str = Field(pattern=":")
    """`module:Class`."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Constructor arguments. A value of the form {name, args} is instantiated in the same way."""

    @property
    def metric(self) -> str | None:
        metric = self.args.get("metric")
        return metric if isinstance(metric, str) else None

    @property
    def mutation_args(self) -> dict[str, dict[str, Any]]:
        """The search spaces of Tune's PBT and PB2, with nested keys converted to the dotted keys that trials have."""
        spaces = {name: self.args.get(name) for name in ("hyperparam_mutations", "hyperparam_bounds")}
        return {name: _flatten_mutations(space) for name, space in spaces.items() if isinstance(space, dict)}

    @property
    def mutated_keys(self) -> set[str]:
        return {key for space in self.mutation_args.values() for key in space}


def is_plugin_data(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() <= {"name", "args"} and ":" in str(value.get("name"))


def _flatten_mutations(space: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in space.items():
        is_section = isinstance(value, dict) and not is_plugin_data(value)
        leaves |= _flatten_mutations(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return leaves


def _make_plugin_validator(*choices: str) -> BeforeValidator:
    def parse_value(value: Any) -> Any:
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        if not isinstance(value, dict | Plugin) and ":" not in str(value):
            raise ValueError(f"{value!r} is unknown; use {', '.join([*choices, 'module:Class'])} or {{name, args}}")
        try:
            return validate(Plugin, {"name": value} if isinstance(value, str) else value, "")
        except SkysweepError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(parse_value)


Plugins = tuple[Annotated[Plugin, _make_plugin_validator()], ...]


class BudgetConfig(Settings):
    """The sweep ends at the first limit that it reaches. Raise one to extend a sweep."""

    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """Each seed counts as a trial. By default, the whole grid."""
    steps: int | None = Field(None, ge=1)
    """Summed over all trials."""
    time_s: PositiveFloat | None = None
    """Summed over every start of the sweep."""


class AshaConfig(Settings):
    grace_share: float = Field(0.2, gt=0, lt=1)
    """Trials are first compared after this fraction of their steps."""
    reduction: float = Field(2, gt=1, le=16)
    """One trial in this many passes each rung, and each rung is this many times as far as the last."""


class PbtConfig(Settings):
    every_steps: int | None = Field(None, ge=1)
    """Steps between comparisons. By default, a tenth of a trial."""
    quantile: float = Field(0.25, gt=0, le=0.5)
    """This fraction of the worst trials copies from the same fraction of the best."""
    mutate: tuple[str, ...] | None = None
    """The keys of `space` that change after a copy. By default, its ranges."""
    resample: float = Field(0.25, ge=0, le=1)
    """Probability of resampling a value instead of perturbing it."""


class TournamentConfig(Settings):
    episodes: int = Field(100, ge=1, le=100_000)
    """Episodes in each match."""
    opponents: int = Field(12, ge=2, le=256)
    """Each trial plays this many trials from both sides: those that score highest against the references."""


class SweepSettings(Settings):
    search: Annotated[
        Literal["grid", "random", "optuna"] | Plugin, _make_plugin_validator("grid", "random", "optuna")
    ] = "grid"
    """How settings are chosen: one of these, or a searcher of Ray Tune."""
    space: dict[str, Dimension] = Field(default_factory=dict)
    """For each dotted config key, a list of values or a range."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named sets of changes, searched as one more dimension."""
    seeds: int = Field(1, ge=1, le=100)
    """Trials per setting, with seeds counting up from the config's `seed`."""
    metric: str | None = Field(None, min_length=1)
    """The metric to rank, schedule and register by, such as `eval/mission/NAME`. By default, the final metric."""
    mode: Literal["max", "min"] | None = None
    """Whether higher or lower values are better. It is required with `metric`."""
    scheduler: Annotated[Literal["none", "asha", "pbt"] | Plugin, _make_plugin_validator("none", "asha", "pbt")] = (
        "none"
    )
    """What ends weak trials early or changes them: one of these, or a scheduler of Ray Tune."""
    stoppers: Plugins = ()
    """Stoppers of Ray Tune. A trial that they stop is evaluated in its current state."""
    callbacks: Plugins = ()
    """Callbacks of Ray Tune, such as its TensorBoard logger."""
    asha: AshaConfig = AshaConfig()
    """The options of `scheduler: asha`, which stops weak trials early."""
    pbt: PbtConfig = PbtConfig()
    """The options of `scheduler: pbt`, in which weak trials copy strong ones."""
    tournament: TournamentConfig = TournamentConfig()
    """The options of the tournament that ranks trials with `self_play`, unless `metric` is set."""
    budget: BudgetConfig = BudgetConfig()
    """The limits on trials, steps and time. The sweep ends at the first that it reaches."""
    concurrency: int | None = Field(None, ge=1, le=4096)
    """Maximum number of concurrent trials. By default, all that fit the cluster, or fewer for an adaptive search."""
    resources: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Ray resources for each trial's main process, which override those that its config requests."""
    retries: int = Field(3, ge=0, le=1000)
    """Restarts of a trial that crashes, counted since its latest checkpoint."""
    checkpoint_s: float = Field(30, ge=0)
    """Time between a trial's checkpoints."""
    stall_s: PositiveFloat = 3600
    """A trial that sends no result or heartbeat for this long is restarted."""

    @property
    def dimensions(self) -> dict[str, RangeConfig | list[Any]]:
        return ({VARIANT: list(self.variants)} if self.variants else {}) | self.space

    @property
    def ranges(self) -> dict[str, RangeConfig]:
        return {key: dimension for key, dimension in self.space.items() if isinstance(dimension, RangeConfig)}

    @property
    def mutable_keys(self) -> tuple[str, ...]:
        return tuple(self.ranges) if self.pbt.mutate is None else self.pbt.mutate

    @property
    def setting_count(self) -> int:
        allowed = (self.budget.trials or MAX_TRIALS) // self.seeds
        return min(allowed, self._grid_size) if self.search == "grid" else allowed

    @property
    def trial_count(self) -> int | None:
        """None if only steps or time end the sweep."""
        return self.setting_count * self.seeds if self.search == "grid" or self.budget.trials else None

    @property
    def is_adaptive(self) -> bool:
        """Whether the search algorithm uses earlier results."""
        return self.search not in ("grid", "random")

    @property
    def max_concurrency(self) -> int | None:
        """An adaptive search is limited by default, because it learns only from completed trials."""
        if self.concurrency or not self.is_adaptive:
            return self.concurrency
        return self.seeds * (
            math.ceil(self.setting_count / _MIN_ADAPTIVE_ROUNDS)
            if self.budget.trials
            else _MAX_CONCURRENT_ADAPTIVE_SETTINGS
        )

    @property
    def needs_tune_storage(self) -> bool:
        return bool(self.callbacks) or isinstance(self.scheduler, Plugin)

    @property
    def _grid_size(self) -> int:
        return math.prod(len(values) for values in self.dimensions.values() if isinstance(values, list))

    @model_validator(mode="after")
    def _check_metric_has_mode(self) -> Self:
        if self.metric and not self.mode:
            raise ValueError(f"mode: is required with metric: {self.metric}; expected max or min")
        return self

    @model_validator(mode="after")
    def _check_search_is_bounded(self) -> Self:
        if self.search == "grid" and self.ranges:
            raise ValueError(f"space.{next(iter(self.ranges))}: a grid needs a list; list values or set search: random")
        if self.search == "grid" and not self.budget.trials and self._grid_size * self.seeds > MAX_TRIALS:
            raise ValueError(f"space: the grid has more than the limit of {MAX_TRIALS:,} trials; use search: random")
        if self.search != "grid" and not self.dimensions:
            raise ValueError("space: is empty; expected at least one dimension unless search is grid")
        if self.search != "grid" and self.budget == BudgetConfig():
            raise ValueError("budget: only a grid ends by itself; set trials, steps or time_s")
        if (self.budget.trials or 0) % self.seeds:
            raise ValueError(
                f"budget.trials: expected a multiple of {self.seeds} (sweep.seeds), got {self.budget.trials}"
            )
        for key in self.space.keys() & {"seed", "kind"}:
            raise ValueError(f"space.{key}: cannot be searched; use sweep.seeds for seeds and one sweep for each kind")
        return self

    @model_validator(mode="after")
    def _check_pbt_population(self) -> Self:
        if self.scheduler != "pbt":
            return self
        if self.is_adaptive or self.seeds > 1:
            raise ValueError("scheduler: pbt takes search: grid or random, and seeds: 1")
        if self.setting_count < 2 or (self.search == "random" and not self.budget.trials):
            raise ValueError(f"budget.trials: expected a pbt population of 2 or more, got {self.budget.trials}")
        if not self.mutable_keys or not self.space.keys() >= set(self.mutable_keys):
            raise ValueError(f"pbt.mutate: expected one or more keys of sweep.space, got {list(self.mutable_keys)}")
        return self
