"""A bundle: the directory with all that one UAV needs to run its policy."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat

from ....core.components import ComponentRegistry
from ....core.errors import SkysweepError
from ....core.formats import Format, make_damaged_error
from ....core.settings import Settings, validate
from ....core.user_code.snapshot import use_stored_code
from ....envs.actions import ACTIONS, Action
from ....envs.config.scene_config import Site
from ....envs.sensors import SENSORS, ClockSensor, ImuSensor, Sensor
from ....envs.sensors.sensor_set import SensorSet
from ...policies.signature import PolicySignature

FORMAT = Format(3, "format_version")
MANIFEST, POLICY, DETECTOR, PLANNER = "bundle.json", "policy.onnx", "detector", "planner"
NO_BOUNDS = {"north": (0, 0), "east": (0, 0), "altitude": (0, 0)}


class ArrivalCriterion(Settings):
    """How a UAV detects its arrival."""

    by: Literal["box_area", "goal_distance"]
    """Its detector's box covers more than `limit` of the frame, or its goal is nearer than `limit` metres."""
    limit: PositiveFloat


class Bundle(Settings):
    uav: int = Field(ge=0)
    """Its index in the team."""
    group: tuple[int, int] | None = None
    """Its index in its group, and the group's size: a user's action may have parameters for each UAV."""
    site: Site
    """The scenario's fields that the sensors and the action read. For built-in ones it holds no position."""
    sensors: dict[str, Annotated[Sensor, ComponentRegistry(Sensor, SENSORS)]]
    """The policy's inputs."""
    frames: int = Field(ge=1, le=8)
    """How many of each camera's latest frames the policy takes, oldest first."""
    action: Annotated[Action, ComponentRegistry(Action, ACTIONS)]
    faces_north: bool
    """The heading was always north in training, so it is held there."""
    arrival: ArrivalCriterion | None
    """Without one, it flies until it is stopped."""
    guided: bool = False
    """The bundle has a city's map and the planner, whose next waypoint its sensors get as their goal."""
    policy: PolicySignature

    @property
    def step_s(self) -> float:
        return self.site.step_s

    @property
    def needs_box(self) -> bool:
        by_box = self.arrival is not None and self.arrival.by == "box_area"
        return by_box or any(sensor.needs_box for sensor in self.sensors.values())

    @property
    def needs_goal(self) -> bool:
        return any(sensor.needs_goal for sensor in self.sensors.values())

    @property
    def needs_motion(self) -> bool:
        by_sensor = any(sensor.needs_motion for sensor in self.sensors.values())
        return self.needs_position or by_sensor or self.action.needs_motion

    @property
    def needs_position(self) -> bool:
        by_sensor = any(sensor.needs_motion and sensor.needs_position for sensor in self.sensors.values())
        return self.needs_goal or by_sensor or self.action.needs_position

    @property
    def needs_imu(self) -> bool:
        return any(isinstance(sensor, ImuSensor) for sensor in self.sensors.values())

    @property
    def may_read_imu(self) -> bool:
        """A user's component declares only that it reads `own.motion`, which includes the accelerometer."""
        by_sensor = any(":" in sensor.kind and sensor.needs_motion for sensor in self.sensors.values())
        return self.needs_imu or by_sensor or (":" in self.action.kind and self.action.needs_motion)

    @property
    def needs_heading(self) -> bool:
        """Whether the action reads the heading, or the heading must be held."""
        return self.action.needs_heading or not (self.faces_north or self.action.turns)

    @property
    def is_stateful(self) -> bool:
        """Whether a step can depend on the earlier steps of its flight."""
        counts_time = any(isinstance(sensor, ClockSensor) or ":" in sensor.kind for sensor in self.sensors.values())
        return bool(self.policy.memory) or self.frames > 1 or counts_time

    @property
    def simulated_sensors(self) -> list[str]:
        """The sensors whose signal only simulation makes, such as the radio."""
        return [name for name, sensor in self.sensors.items() if type(sensor).simulate is not Sensor.simulate]

    def make_sensor_set(self) -> SensorSet:
        return SensorSet(self.sensors, self.site)

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / MANIFEST
        if not path.is_file():
            inner = min(directory.glob(f"*/{MANIFEST}"), default=None)
            hint = f"name one UAV's directory, such as {inner.parent}" if inner else "write one with `skysweep export`"
            raise SkysweepError(f"{directory}: is not a bundle; {hint}")
        content = FORMAT.read(path)
        try:
            content = _from_format_1(content) if "preprocessing" in content else content
        except KeyError, TypeError:
            raise make_damaged_error(path) from None
        use_stored_code(directory)
        return validate(cls, content, str(path))

    def write(self, directory: Path) -> None:
        site = self.site.model_dump(mode="json", exclude_unset=True)
        FORMAT.write(directory / MANIFEST, self.model_dump(mode="json") | {"site": site}, indent=1)


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Migrate format 1, which supported only the FF-PPO paper's mission, sensors and action."""
    camera, frames = old["preprocessing"]["camera"], old["preprocessing"]["frames"]
    uavs = {**old["limits"], "camera": camera}
    inputs = {
        "image": {"name": "frames", "shape": (frames, 84, 84), "dtype": "uint8", "form": "image"},
        "box": {"name": "boxes", "shape": (5,), "dtype": "float32", "unit": "box"},
    }
    return {
        "uav": old["uav"],
        "site": {"name": old["scenario"], "step_s": old["step_s"], "bounds": NO_BOUNDS, "uavs": uavs},
        "sensors": {"image": "grey", "box": "box"},
        "frames": frames,
        "action": "velocity",
        "faces_north": True,
        "arrival": {"by": "box_area", "limit": old["arrival_area"]},
        "policy": {"inputs": inputs, "action": {"name": "actions", "shape": (3,), "dtype": "float32"}},
    }
