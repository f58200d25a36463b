"""Evaluation of external controllers in a free-running AirSim."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from ...core.arrays import BoolArray, FloatArray, IntArray
from ...core.errors import SkysweepError
from ..config.control_mode import ControlMode
from ..layouts.layout import Layout
from ..scene.scenario import GroupConfig, Scenario
from ..sensors import BoundingBoxSensor
from ..simulator import Reading, Sensors, Status
from ..simulators.airsim.client.api import AirSimClient, make_heading_mode
from ..simulators.airsim.client.clock import Clock
from ..simulators.airsim.client.ground_truth_boxes import adjust_boxes
from ..simulators.airsim.client.level_probe import find_origin, find_spawns, format_origin
from ..simulators.airsim.client.object_pool import SceneObjectPool
from ..simulators.airsim.client.sensor_reader import SensorReader, decode_state
from ..simulators.airsim.config import AirSimConfig
from ..simulators.airsim.errands import GoalMessage, GoalPublisher
from ..simulators.airsim.instances.address_lock import AddressLock
from ..simulators.airsim.instances.lockstep_session import PARKING_OFFSET, select_uavs
from ..simulators.airsim.protocol.poses import FLIP, make_vector
from ..simulators.airsim.settings_generator import require_supported_scenario
from ..simulators.pooled.instance import InstanceError
from ..simulators.pooled.step_snapshot import Snapshot
from ..task.batched_env import Episode, Seed, Task, TaskConfig

# A wind speed w accelerates the vehicle by 0.0062 w^2 m/s2, and the firmware opposes a velocity error v with 1.12 v.
_WIND_SQUARED_PER_DRIFT = 1.12 / 0.0062
_EARLY_S, _POLL_S, _MAX_ORIGIN_ERROR_M = 0.01, 0.1, 0.3


def iter_refereed_episodes(
    scenario: Scenario, address: str, config: AirSimConfig, seeds: Iterable[Seed]
) -> Iterator[tuple[Episode, float]]:
    """Yield an episode for each of `seeds`, scored as in training but with ground-truth bounding boxes.

    Each comes with the longest simulated interval between two state samples, within which paths are assumed straight.
    """
    require_supported_scenario(scenario)
    groups = {name: _filter_box_sensors(group) for name, group in scenario.groups.items()}
    task_config = TaskConfig(_filter_box_sensors(scenario).model_copy(update={"groups": groups}))
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.closing(AddressLock(address, config))).acquire()
        client = stack.enter_context(AirSimClient(address, config.timeout_s))
        simulator = PassiveSimulator(client, config, scenario, task_config.sensors())
        stack.callback(simulator.close)
        task = Task(task_config, 1, simulators=lambda *_: simulator)
        no_actions = {group.name: group.scenario.action.spec().zeros(1, group.count) for group in task.groups}
        task.begin(0, 0)
        task.step()
        task.step(no_actions)  # load the compiled kernels before the first timed episode
        for seed in seeds:
            task.begin(0, seed)
            step = task.step()
            while not step.finished:
                simulator.publish_goals(task.state.goals[0] if task.state.has_goals else None, step.acting[0])
                step = task.step(no_actions)
            simulator.publish_goals(None, step.acting[0])
            yield step.finished[0], simulator.longest_gap_s


def _filter_box_sensors[T: (Scenario, GroupConfig)](config: T) -> T:
    """Remove the sensors that scoring does not need, which the controllers read themselves."""
    if config.sensors is None:
        return config
    boxes = {name: sensor for name, sensor in config.sensors.items() if isinstance(sensor, BoundingBoxSensor)}
    return config.model_copy(update={"sensors": boxes})


class PassiveSimulator:
    """A single-environment `Simulator` that sets up and observes episodes without commanding or pausing them."""

    control_modes = frozenset(ControlMode)

    def __init__(self, client: AirSimClient, config: AirSimConfig, scenario: Scenario, sensors: Sensors) -> None:
        self._client, self._scenario, self._sensors = client, scenario, sensors
        self._uavs = select_uavs(client, scenario)
        self._rows = [(name,) for name in self._uavs]
        self._wait_for_controllers(config.timeout_s)
        self._objects, clock = SceneObjectPool(client, config), Clock(client, self._uavs)
        clock.acquire_control(config.timeout_s)
        try:
            origin = find_origin(client, clock, config, scenario, self._objects)
            self._spawns = find_spawns(client, self._uavs, config.origin)
        finally:
            client.call("simPause", False)
        if math.dist(origin, config.origin) > _MAX_ORIGIN_ERROR_M:  # the controllers would not know of another origin
            raise SkysweepError(
                f"the level at {client.address} has no clear ground at the player start; set "
                f"airsim.origin={format_origin(origin)}, and start each `skysweep fly` with the same --origin"
            )
        self._reader = SensorReader(client, self._uavs, sensors, config.camera_ahead_m)
        self._goal_publisher = GoalPublisher(client, config.assets, self._uavs)
        needs_goal = any(
            sensor.needs_goal for group in scenario.agent_groups for sensor in group.scenario.sensors.values()
        )
        if needs_goal and not self._goal_publisher.is_available:
            raise SkysweepError(
                f"AirSim at {client.address} cannot spawn the goal markers; name a mesh that "
                "it has as airsim.assets.box"
            )
        self._reading = Snapshot.create_default(scenario, sensors, 1).to_reading(np.full(1, Status.READY), {})
        self._active = np.ones(len(self._uavs), bool)
        self._headings = dict.fromkeys(self._uavs, 0.0)  # at the episode's start
        self._collided_ns = np.zeros(len(self._uavs), np.int64)
        self._starting, self._episodes = True, 0
        self._due_s = self._end_s = self._sampled_s = self.longest_gap_s = 0.0

    def _wait_for_controllers(self, timeout_s: float) -> None:
        address, deadline = self._client.address, time.monotonic() + timeout_s
        for name in self._uavs:
            while not self._client.call("isApiControlEnabled", name):
                if time.monotonic() > deadline:
                    raise SkysweepError(f"nothing flies {name} at {address}; start `skysweep fly` for each UAV")
                time.sleep(_POLL_S)

    def reset(self, world: int, layout: Layout) -> None:
        """Set up `layout`. Its drift is applied as the wind that moves a hovering UAV at the same speed."""
        self._objects.set_solids(layout.solids, layout.targets, layout.moving)
        self._reader.boxes.set_targets(self._objects.targets)
        wind = np.sign(layout.drift) * np.sqrt(_WIND_SQUARED_PER_DRIFT * np.abs(layout.drift))
        self._client.call("simSetWind", make_vector(FLIP * (wind + layout.wind_mps)))
        headings = np.zeros(len(self._uavs)) if layout.headings is None else layout.headings
        self._headings = dict(zip(self._uavs, headings.tolist(), strict=True))
        self._teleport_vehicles(dict(zip(self._uavs, layout.starts, strict=True)))
        self._active[:], self._starting, self._episodes = True, True, self._episodes + 1

    def publish_goals(self, goals: FloatArray | None, flying: BoolArray) -> None:
        """Send each flying UAV's controller its episode and its row of `goals` (uavs, 3). The others must wait."""
        for uav, name in enumerate(self._uavs):
            message = GoalMessage(self._episodes, self._headings[name], None if goals is None else goals[uav])
            self._goal_publisher.publish_goal(name, message if flying[uav] else GoalMessage())

    def command(self, velocity: FloatArray, flying: BoolArray) -> None:
        """Park the inactive UAVs on every step, because a controller that reads no goal messages keeps flying."""
        self._active, self._starting = flying[0].copy(), False
        south, done = self._scenario.bounds.north[0], np.flatnonzero(~flying[0]).tolist()
        self._teleport_vehicles({self._uavs[uav]: np.add(PARKING_OFFSET, (south, 50.0 * uav, 0)) for uav in done})

    def control(self, modes: IntArray, setpoints: FloatArray, flying: BoolArray) -> None:
        self.command(setpoints, flying)

    def turn(self, yaw_rate_dps: FloatArray) -> None:
        """Do nothing: the external controllers command the yaw rate."""

    def move(self, poses: FloatArray) -> None:
        self._objects.move_solids(poses[0])

    def place(self, world: int, solids: FloatArray) -> None:
        self._objects.add_solids(solids)

    def read(self) -> Reading:
        reading, path = self._reading, self._reading.path[0]
        if self._starting:
            path[:] = self._sample_positions()[:, None]
            self._due_s, self.longest_gap_s = self._sampled_s, 0.0
            self._end_s = self._sampled_s + (self._scenario.max_steps + 1) * self._scenario.step_s
        else:
            path[:, 0] = path[:, -1]
            for point in range(1, path.shape[1]):
                self._due_s += self._scenario.step_s / (path.shape[1] - 1)
                path[:, point] = self._wait_for_positions()
        self._read_boxes()
        if self._sampled_s > self._end_s:  # past the time limit, so no arrival may count
            path[:] = path[:, :1]
            for name in self._sensors.cameras:
                reading[name][:] = 0
        stamps = np.array([info["time_stamp"] for info in self._client.call_each("simGetCollisionInfo", self._rows)])
        reading.contact[0], self._collided_ns = (stamps != self._collided_ns) & (not self._starting), stamps
        return reading

    def _read_boxes(self) -> None:
        self._reader.aim_cameras()
        flying = [name for name, is_active in zip(self._uavs, self._active, strict=True) if is_active]
        captures = self._reader.cameras.capture_images(flying)
        for (name, camera), boxes in self._reader.boxes.read(captures).items():
            imager, image = self._sensors.cameras[camera], captures[name].images[camera]
            adjust_boxes(boxes, imager, image, self._spawns[name], self._objects.target_solids)
            self._reading[camera][0, self._uavs.index(name)] = boxes

    def close(self) -> None:
        with contextlib.suppress(InstanceError):
            self._client.reset_forces()
            self._objects.restore_level()
            self._goal_publisher.remove_markers()

    def _teleport_vehicles(self, positions: dict[str, FloatArray]) -> None:
        """Teleport the vehicles, which hover until their controllers' next commands."""
        offsets = {name: FLIP * position - self._spawns[name] for name, position in positions.items()}
        self._client.teleport(offsets, self._headings)
        yaws = {name: make_heading_mode(self._headings[name]) for name in positions}
        self._client.move(dict.fromkeys(positions, np.zeros(3)), self._scenario.step_s, yaws)

    def _sample_positions(self) -> FloatArray:
        """Return the current positions (uavs, 3)."""
        estimates = [decode_state(state) for state in self._reader.states().values()]
        now_s = (estimates[0].time_ns or 0) / 1e9
        self.longest_gap_s, self._sampled_s = max(self.longest_gap_s, now_s - self._sampled_s), now_s
        self._reading.motion = np.array([[estimated.motion for estimated in estimates]])
        return np.array([estimated.position for estimated in estimates]) + FLIP * [
            self._spawns[name] for name in self._uavs
        ]

    def _wait_for_positions(self) -> FloatArray:
        client = self._client
        deadline = time.monotonic() + client.connection.timeout_s
        while True:
            positions = self._sample_positions()
            if self._sampled_s > self._due_s - _EARLY_S:
                return positions
            if time.monotonic() > deadline:
                raise InstanceError(f"the clock of AirSim at {client.address} does not advance; unpause it")
            time.sleep((self._due_s - self._sampled_s) / client.settings.clock_speed)
