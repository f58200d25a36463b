"""A UAV's sensors together: what they ask of a simulator or a vehicle, and the observation that they give."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from numpy.typing import NDArray

from ...core.arrays import NUMPY, Array, Backend, copy_where, get_namespace, may_have_any
from ..config.scene_config import Site
from ..config.specs import Spec
from ..readings import POLICY_PX, Imager, Rays, Sensors
from .base import Sensor

Observation = dict[str, NDArray[Any]]


class EnvObservation(dict[str, Any]):
    """An observation as the envs return it. `first` marks the rows that begin an episode, which `Team.act` reads."""

    first: Any = False

    @classmethod
    def from_mapping(cls, observation: Mapping[str, Any], first: Any) -> Self:
        marked = cls(observation)
        marked.first = first
        return marked


class SensorSet:
    def __init__(
        self,
        sensors: Mapping[str, Sensor],
        site: Site,
        hides_targets: bool = False,
        owner: tuple[str, range] | None = None,
    ) -> None:
        """`owner` is the name and the UAVs of the group that carries these sensors, in a scenario that has groups."""
        self.sensors = {name: sensor.bind(site) for name, sensor in sensors.items()}
        self.specs = {name: sensor.spec(site) for name, sensor in sensors.items()}
        self._site, self._requests = site, dict[str, Imager | Rays]()
        self.sources: dict[str, str] = {}  # the name in a `Reading` of each sensor's raw values, if it has any
        for name, sensor in sensors.items():
            if (request := sensor.asks(site)) is not None:
                self.sources[name] = source = f"{owner[0]}_{name}" if owner else self._choose_source(name, request)
                if hides_targets and isinstance(request, Imager):
                    request = replace(request, hides_targets=True)
                self._requests[source] = replace(request, agents=owner[1]) if owner else request

    def _choose_source(self, name: str, request: Imager | Rays) -> str:
        """The default grey camera and a full lidar have fixed names, as their ROS 2 topics and AirSim sensors do."""
        if request == Imager.on(self._site.uavs.camera, "grey", POLICY_PX, POLICY_PX):
            return "grey"
        if isinstance(request, Rays) and request == Rays.from_beam_count(len(request.bearings_deg), request.range_m):
            return "lidar" if self._requests.get("lidar", request) == request else f"{name}_sensor"
        return f"{name}_sensor" if name in ("grey", "colour", "true_boxes", "lidar") else name

    def asks(self, colour_px: int = 0) -> Sensors:
        """With square colour frames of that side for a detector."""
        cameras = {name: request for name, request in self._requests.items() if isinstance(request, Imager)}
        if colour_px:
            cameras["colour"] = Imager.on(self._site.uavs.camera, "colour", colour_px, colour_px)
        rays = {name: request for name, request in self._requests.items() if isinstance(request, Rays)}
        return Sensors(cameras, rays, motion=any(sensor.needs_motion for sensor in self.sensors.values()))


def get_stacked_specs(specs: Mapping[str, Spec], frames: int) -> dict[str, Spec]:
    return {
        name: replace(spec, shape=(frames * spec.shape[0], *spec.shape[1:])) if spec.form == "image" else spec
        for name, spec in specs.items()
    }


class FrameStack:
    """Gives each image of an observation its latest `frames` as channels, the oldest first."""

    def __init__(self, specs: Mapping[str, Spec], frames: int, *batch: int, backend: Backend = NUMPY) -> None:
        images = {name: spec for name, spec in specs.items() if spec.form == "image" and frames > 1}
        self._stacks = {
            name: backend.make_zeros((frames, *batch, *spec.shape), spec.dtype) for name, spec in images.items()
        }

    def push(self, observation: Observation, shown: Array | None, first: Array) -> Observation:
        """Add a frame where `shown` is set, or everywhere if it is None. A `first` frame fills its whole stack."""
        stacked = {}
        for name, stack in self._stacks.items():
            for frame, newer in zip(stack, (*stack[1:], observation[name]), strict=True):
                if shown is None:
                    frame[...] = newer
                else:
                    copy_where(frame, newer, shown)
                if may_have_any(first):
                    copy_where(frame, observation[name], first)
            stacked[name] = get_namespace(stack).moveaxis(stack, 0, -4).reshape(*first.shape, -1, *stack.shape[-2:])
        return observation | stacked
