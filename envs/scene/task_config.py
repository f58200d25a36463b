"""A task's configuration, and what it needs of a simulator."""

from dataclasses import dataclass, field

from ...core.errors import SkysweepError
from ..config.termination import Outcomes
from ..layouts.layout import draw_layout
from ..missions.terms import TerminationTerm
from ..readings import POLICY_PX, Imager, Reading, Sensors
from ..rewards import RewardWeights, WeightedReward, collect_rewards
from ..sensors.sensor_set import SensorSet
from .scenario import AgentGroup, Scenario

MARKER = "marker"  # for `without`: the box is zeroed, and the policy's frames do not show the targets
EACH_BOX = "target_boxes"  # in a reading, where there are several targets


@dataclass(frozen=True)
class TaskConfig:
    scenario: Scenario
    reward: RewardWeights = field(default_factory=RewardWeights)
    precise_position: bool = False  # the FF-PPO paper's baseline, which has no detector
    without: tuple[str, ...] = ()  # sensors whose observations are zeros, or `marker`

    def __post_init__(self) -> None:
        scenario = self.scenario
        known = dict.fromkeys(name for group in scenario.agent_groups for name in group.scenario.sensors)
        known |= dict.fromkeys([MARKER] * (scenario.target is not None))
        if unknown := [name for name in self.without if name not in known]:
            raise SkysweepError(f"{unknown[0]}: is no sensor of {scenario.name}; use one of {', '.join(known)}")
        if self.precise_position:
            if "precise_position" not in type(scenario.mission).model_fields:
                raise SkysweepError("precise_position: is a baseline of the marker mission alone; remove it")
            mission = scenario.mission.model_copy(update={"precise_position": True})
            object.__setattr__(self, "scenario", scenario.model_copy(update={"mission": mission}))

    @property
    def detects(self) -> bool:
        return self.scenario.needs_box and not getattr(self.scenario.mission, "precise_position", False)

    @property
    def zeroed(self) -> set[str]:
        sensors = [item for group in self.scenario.agent_groups for item in group.scenario.sensors.items()]
        return {*self.without, *[name for name, sensor in sensors if sensor.needs_box] * (MARKER in self.without)}

    def get_sensor_set(self, group: AgentGroup | None = None) -> SensorSet:
        """Return the sensors of `group`, by default those of the scenario itself."""
        scenario = group.scenario if group else self.scenario
        owner = (group.name, range(group.agents.start, group.agents.stop)) if group and scenario.groups else None
        return SensorSet(scenario.sensors, scenario, MARKER in self.without, owner)

    def get_rewards(self) -> dict[str, WeightedReward]:
        return collect_rewards(self.scenario.mission, self.reward, self.scenario.agent_groups)

    def endings(self) -> dict[str, TerminationTerm]:
        """The time limit is tested last, so that a last step can still end in another way."""
        endings = self.scenario.mission.endings()
        for name, ending in self.scenario.endings.items():
            endings[name] = TerminationTerm(ending, ending.success, ending.bootstraps)
        return dict(sorted(endings.items(), key=lambda item: item[0] == "timeout"))

    def outcomes(self) -> Outcomes:
        return Outcomes.of((name, term.success, term.bootstraps) for name, term in self.endings().items())

    def sensors(self, colour_px: int = 0) -> Sensors:
        """Return what all groups need of a simulator, with square colour frames of `colour_px` for a detector."""
        scenario, layout, groups = self.scenario, draw_layout(self.scenario, 0), self.scenario.agent_groups
        requests = [self.get_sensor_set(group).asks(colour_px * self.detects) for group in groups]
        cameras = {name: camera for request in requests for name, camera in request.cameras.items()}
        rays = {name: rays for request in requests for name, rays in request.rays.items()}
        if self.detects:
            boxes = Imager.on(scenario.uavs.camera, "boxes", POLICY_PX, POLICY_PX, targets=layout.targets)
            cameras[EACH_BOX if layout.targets > 1 else "true_boxes"] = boxes
        turns = any(group.scenario.action.turns for group in groups) or layout.headings is not None
        motion = any(request.motion for request in requests) or any(g.scenario.action.needs_motion for g in groups)
        return Sensors(cameras, rays, turns or motion, turns, layout.moving > 0)


def get_sensor_request(scenario: Scenario, colour_px: int = 0) -> Sensors:
    return TaskConfig(scenario).sensors(colour_px)


def check_reading(reading: Reading, sensors: Sensors) -> None:
    """Refuse a simulator that leaves out what it was asked for."""
    given = {name: reading[name] for name in (*sensors.cameras, *sensors.rays)}
    for name, values in (given | ({"motion": reading.motion} if sensors.motion else {})).items():
        if values is None:
            raise SkysweepError(f"the simulator gives no `{name}`, which this scenario needs; choose another simulator")
