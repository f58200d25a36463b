"""A scenario file: a site, the mission flown there, and what the UAVs sense and command."""

import keyword
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, JsonValue, model_validator

from ...core.components import ComponentRegistry
from ...core.settings import Settings, locate_yaml_file, read_mapping, validate
from ..actions import ACTIONS, Action, VelocityAction
from ..config.mesh_config import GENERATED_WAREHOUSE, HEIGHT_MAP_SUFFIXES, MODEL_SUFFIXES, PACKED_SUFFIX, MeshOptions
from ..config.scene_config import MAX_UAVS, Site, Size
from ..config.specs import Spec
from ..config.vehicle_config import VehicleConfig, VehicleField, load_vehicle
from ..layouts.layout import Layout
from ..missions import MISSIONS, City, Ending, Mission
from ..missions.marker import Marker
from ..sensors import SENSORS, Sensor
from ..sensors.cameras import BoundingBoxSensor, GreyCamera

if TYPE_CHECKING:
    from ..meshes.scene_mesh import SceneMesh

SHIPPED_SCENARIOS = Path(__file__).parents[1] / "scenarios"
MAX_SENSORS = 16
SINGLE_GROUP = "team"
_SCENARIO_FIELDS, _UAV_FIELDS = ("vehicle", "sensors", "action"), ("max_speed_mps", "max_yaw_rate_dps")


def _expand_sensors(sensors: Any) -> Any:
    """Accept a list of kinds, default each `kind` to its sensor's name, and drop the sensors that are `false`."""
    if isinstance(sensors, list):
        sensors = dict.fromkeys(map(str, sensors))
    if not isinstance(sensors, Mapping):
        return sensors
    return {
        _check_name(name): {"kind": name} | dict(given or {}) if given is None or isinstance(given, Mapping) else given
        for name, given in sensors.items()
        if given is not False
    }


def _check_name(name: Any) -> Any:
    if not (str(name).isidentifier() and str(name).isascii()) or keyword.iskeyword(name):
        raise ValueError(f"expected a name of letters, digits and underscores, got {name!r}")
    return name


_SensorField = Annotated[Sensor, ComponentRegistry(Sensor, SENSORS)]
SensorMapping = Annotated[
    dict[str, _SensorField],
    Field(min_length=1, max_length=MAX_SENSORS),
    BeforeValidator(_expand_sensors, json_schema_input_type=dict[str, _SensorField | Literal[False]] | list[str]),
]
ActionField = Annotated[Action, ComponentRegistry(Action, ACTIONS, "velocity")]


class GroupConfig(Settings):
    """UAVs with one role. Whatever a group leaves out is as in the scenario, or as in the config that trains it."""

    count: int = Field(1, ge=1, le=MAX_UAVS)
    """How many UAVs it has. Groups take the scenario's UAVs in the order in which they are written."""
    vehicle: VehicleField | None = None
    """Replaces `vehicle`."""
    max_speed_mps: Size | None = None
    """Replaces `uavs.max_speed_mps`."""
    max_yaw_rate_dps: float | None = Field(None, gt=0, le=360)
    """Replaces `uavs.max_yaw_rate_dps`."""
    sensors: SensorMapping | None = None
    """Replaces `sensors`."""
    action: ActionField | None = None
    """Replaces `action`."""
    reward: dict[str, FiniteFloat] = Field(default_factory=dict)
    """Weights of reward terms that differ for this group."""
    network: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields of the config's `network` section that differ for this group."""
    policy: str | None = Field(None, pattern=r"^(shared|separate|script:.+|run:.+)$")
    """`shared` or `separate` weights to train, `script:NAME`, or `run:NAME` for the frozen policies of a run."""


@dataclass(frozen=True)
class AgentGroup:
    """A slice of the UAV axis. `scenario` is the whole scenario, with this group's sensors, action and limits."""

    name: str
    agents: slice
    scenario: Scenario
    config: GroupConfig

    @property
    def count(self) -> int:
        return self.agents.stop - self.agents.start


class Scenario(Site):
    mission: Annotated[Mission, ComponentRegistry(Mission, MISSIONS, "marker")] = Marker(kind="marker")
    """What the team is to do: a kind, or a mapping of `kind` and its options."""
    sensors: SensorMapping = Field({"image": GreyCamera(kind="grey"), "box": BoundingBoxSensor(kind="box")})
    """All that a policy observes, by name. A sensor's `kind` is its name unless it says otherwise."""
    action: ActionField = VelocityAction(kind="velocity")
    """What a policy's output commands."""
    endings: dict[str, Annotated[Ending, ComponentRegistry(Ending, {})]] = Field(default_factory=dict)
    """Your own ways for a flight to end, by name, beside the mission's."""
    groups: dict[Annotated[str, AfterValidator(_check_name)], GroupConfig] = Field(default_factory=dict, max_length=16)
    """UAVs with different roles, by name. Without this, all UAVs form one group."""

    mesh: str | None = None
    """A 3D model to fly in: a glTF, OBJ, STL, PLY or COLLADA file, a height map, or `generated:warehouse`."""
    mesh_options: MeshOptions = MeshOptions()
    """The model's units, up axis and position."""

    def _list_vehicles(self) -> list[VehicleConfig]:
        vehicles = [group.vehicle or self.vehicle for group in self.groups.values() for _ in range(group.count)]
        return vehicles or [self.vehicle]

    @model_validator(mode="after")
    def _check_mesh(self) -> Self:
        suffix, suffixes = Path(self.mesh or "").suffix.lower(), (*MODEL_SUFFIXES, *HEIGHT_MAP_SUFFIXES)
        if self.mesh_file is not None and suffix not in (*suffixes, PACKED_SUFFIX):
            raise ValueError(f"mesh: expected a file that ends in one of {', '.join(suffixes)}, got {self.mesh!r}")
        if self.mesh_file is None and self.mesh_options != MeshOptions():
            raise ValueError("mesh_options: has no effect unless `mesh` names a file")
        if self.mesh_options.size_m and suffix not in HEIGHT_MAP_SUFFIXES:
            raise ValueError(f"mesh_options.size_m: applies only to a height map, got mesh={self.mesh!r}")
        return self

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        self.mission.check(self)
        if self.city and not isinstance(self.mission, City):
            raise ValueError("city: only the `city` mission flies among buildings; start from the scenario `city`")
        object.__setattr__(self, "bounds", self.mission.extent(self))
        uav_count = sum(group.count for group in self.groups.values())
        if self.groups and uav_count != len(self.uav_names):
            raise ValueError(f"groups: expected counts that add up to {len(self.uav_names)} UAVs, got {uav_count}")
        if uav_count > MAX_UAVS:
            raise ValueError(f"groups: expected at most {MAX_UAVS} UAVs, got {uav_count}")
        if reserved := [name for name in self.groups if name.startswith("uav_")]:
            raise ValueError(f"groups: expected a name that does not start with `uav_`, got {reserved[0]!r}")
        for group in self.agent_groups:
            group.scenario.action.check(group.scenario)
            for name, sensor in group.scenario.sensors.items():
                if sensor.needs_box and self.target is None:
                    raise ValueError(f"sensors.{name}: has no target to find; add `target`, or choose other `sensors`")
        return self

    @property
    def uav_names(self) -> list[str]:
        return [f"uav_{index}" for index in range(self.mission.team_size(self))]

    @property
    def agent_groups(self) -> list[AgentGroup]:
        """The scenario's groups, or one group that is named `team`."""
        if not self.groups:
            return [AgentGroup(SINGLE_GROUP, slice(0, self.mission.team_size(self)), self, GroupConfig())]
        # Each group's scenario lists every group in full, so that it gives the same groups as this one.
        defaults = {name: getattr(self, name) for name in _SCENARIO_FIELDS}
        defaults |= {name: getattr(self.uavs, name) for name in _UAV_FIELDS}
        configs = {
            name: config.model_copy(
                update={key: value for key, value in defaults.items() if getattr(config, key) is None}
            )
            for name, config in self.groups.items()
        }
        groups, start = [], 0
        for name, config in configs.items():
            uavs = self.uavs.model_copy(update={key: getattr(config, key) for key in _UAV_FIELDS})
            changes = {key: getattr(config, key) for key in _SCENARIO_FIELDS} | {"uavs": uavs, "groups": configs}
            groups.append(AgentGroup(name, slice(start, start + config.count), self.model_copy(update=changes), config))
            start += config.count
        return groups

    @property
    def observation_specs(self) -> dict[str, Spec]:
        return {name: sensor.spec(self) for name, sensor in self.sensors.items()}

    @property
    def needs_box(self) -> bool:
        """Whether a detector runs."""
        sensors = (sensor for group in self.agent_groups for sensor in group.scenario.sensors.values())
        return self.mission.needs_box or any(sensor.needs_box for sensor in sensors)

    @property
    def mesh_file(self) -> str | None:
        return None if self.mesh == GENERATED_WAREHOUSE else self.mesh

    def load_mesh(self) -> SceneMesh | None:
        """Return the scenario's mesh, if it has one. Each process reads it once."""
        if self.mesh is None:
            return None
        from ..meshes.scene_mesh import load_mesh  # needs Numba and Embree, which the onboard loop lacks

        return load_mesh(self.mesh, self.mesh_options)

    def draw(self, rng: np.random.Generator) -> Layout:
        return self.mission.draw(self, rng)


def load_scenario(name: str | Path, base: Path = Path()) -> Scenario:
    """Read a scenario from a path, or by the name of a shipped one."""
    path = locate_yaml_file(name, SHIPPED_SCENARIOS, "scenario", base)
    data: dict[str, Any] = {"name": path.stem} | read_mapping(path)
    for key in ("city", "mesh"):
        if isinstance(file := data.get(key), str) and (beside := path.parent / Path(file).expanduser()).is_file():
            data[key] = str(beside.resolve())
    groups = data["groups"].values() if isinstance(data.get("groups"), dict) else ()
    for section in (data, *groups):
        if isinstance(section, dict) and isinstance(section.get("vehicle"), str):
            section["vehicle"] = load_vehicle(section["vehicle"], path.parent)
    return validate(Scenario, data, str(path))


ScenarioField = Annotated[Scenario, BeforeValidator(lambda v: load_scenario(v) if isinstance(v, str | Path) else v)]
"""A config field that takes a name or a path and then holds the scenario itself, so that it travels as data."""
