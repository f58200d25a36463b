"""Any simulator behind ROS topics, for `sim ros`. The training task starts and scores the episodes."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rosgraph_msgs.msg import Clock

from ....core.arrays import FloatArray
from ....envs.layouts.layout import draw_layout
from ....envs.readings import Reading, Sensors
from ....envs.scene.scenario import Scenario
from ....envs.simulator import Simulator, SimulatorFactory
from ....envs.task.batched_env import Episode, Seed, Task, TaskConfig
from . import message_conversion
from .node import LATCHED, POLL_S, RELIABLE, RosNode
from .planner_mission import PlannerBenchmarkMission
from .simulated_uav import RawAction, SimulatedUav

_COMMAND_TIMEOUT_S = 1.0  # or two steps, if that is longer
_REPUBLISH_INTERVAL_S = 0.5  # of wall time, for readings that no command has answered
_DETECTOR_PX = 128


@dataclass(frozen=True)
class TimingConfig:
    clock_speed: float = 1.0
    lockstep: bool = False  # each step waits only for its commands


class _RecordingSimulator:
    """Wraps a simulator and keeps its latest reading."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator

    def read(self) -> Reading:
        self.reading = self._simulator.read()
        return self.reading

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)


class SimulatorNode:
    def __init__(self, link: RosNode, scenario: Scenario, timing: TimingConfig, log: Callable[[str], object]) -> None:
        self._link, self._scenario, self._timing, self._log = link, scenario, timing, log
        names, self._colour_px = scenario.uav_names, _DETECTOR_PX * scenario.needs_box
        prefixes = [f"{name}/" for name in names] if len(names) > 1 else [""]
        self._uavs = [
            SimulatedUav(link, uav, prefixes[uav], group.scenario, sources, self._colour_px)
            for group in scenario.agent_groups
            for sources in [TaskConfig(scenario).get_sensor_set(group).sources]
            for uav in range(group.agents.start, group.agents.stop)
        ]
        self._publishers: dict[str, Any] = {}
        self._ticks, self._due_at, self._stopping = 1, 0.0, False

    @property
    def _now_s(self) -> float:
        return self._ticks * self._scenario.step_s

    def stop(self) -> None:
        self._stopping = True

    def run_episodes(self, simulators: SimulatorFactory, seeds: Iterable[Seed], can_turn: bool) -> Iterator[Episode]:
        """Yield an episode per seed until `stop`. The first starts once every UAV has a nonzero command."""

        def make_recording_simulator(scenario: Scenario, n_worlds: int, sensors: Sensors) -> Any:
            cameras = {**sensors.cameras, **TaskConfig(scenario).sensors(self._colour_px).cameras}
            sensors = replace(sensors, cameras=cameras, motion=True)
            self._simulator = _RecordingSimulator(simulators(scenario, n_worlds, sensors))
            return self._simulator

        config = TaskConfig(_with_raw_actions(self._scenario, can_turn))
        with closing(Task(config, 1, simulators=make_recording_simulator)) as task:
            for number, seed in enumerate(seeds):
                if episode := self._run_episode(task, seed, is_first=not number):
                    yield episode
                if self._stopping:
                    return

    def _run_episode(self, task: Task, seed: Seed, is_first: bool) -> Episode | None:
        task.begin(0, seed)
        step, started_s = task.step(), self._now_s
        if isinstance(mission := self._scenario.mission, PlannerBenchmarkMission):
            header = message_conversion.make_header(started_s, message_conversion.WORLD)
            grid = message_conversion.make_grid(header, mission.map(draw_layout(self._scenario, seed)))
            self._publish_message(message_conversion.MAP, grid, LATCHED)
        while not step.finished and not self._stopping:
            if not step.acting.any():  # the simulator is busy, or has restarted the episode
                step = task.step()
                continue
            uavs = [uav for uav in self._uavs if step.acting[0, uav.index]]
            (self._wait_for_controllers if is_first else self._exchange_messages)(task, uavs)
            step, is_first = task.step(self._read_actions(task, started_s)), False
            self._ticks += 1
        return step.finished[0] if step.finished else None

    def _wait_for_controllers(self, task: Task, uavs: list[SimulatedUav]) -> None:
        """The world is paused but the clock advances, because a holding node acts only at its next step."""
        self._log(f"waiting for a command on {', '.join(uav.inputs[0].topic for uav in uavs[:3])}")
        pending = uavs
        while not self._stopping:
            self._publish_readings(task, uavs)
            self._wait_until(time.monotonic() + _REPUBLISH_INTERVAL_S, lambda: False)
            if not (pending := [uav for uav in pending if not uav.is_commanded_to_move(self._get_oldest_stamp_s(0))]):
                return
            self._ticks += 1

    def _exchange_messages(self, task: Task, uavs: list[SimulatedUav]) -> None:
        """Publish one step's readings, and wait for its commands or its end."""
        self._publish_readings(task, uavs)
        if not self._timing.lockstep:
            step_s = self._scenario.step_s / self._timing.clock_speed
            self._due_at = max(self._due_at, time.monotonic() - step_s / 2) + step_s
            self._wait_until(self._due_at, lambda: False)
            return
        while not self._wait_until(
            time.monotonic() + _REPUBLISH_INTERVAL_S, lambda: all(uav.find_command(self._now_s) for uav in uavs)
        ):
            self._publish_readings(task, uavs)

    def _wait_until(self, deadline: float, is_done: Callable[[], bool]) -> bool:
        """Run callbacks until `deadline`. Return whether `is_done` held or the node was stopped."""
        while not (done := is_done() or self._stopping) and (remaining_s := deadline - time.monotonic()) > 0:
            self._link.run_callback(min(remaining_s, POLL_S))
        return done

    def _get_oldest_stamp_s(self, started_s: float) -> float:
        """Older commands have timed out, or belong to an earlier episode."""
        return max(started_s, self._now_s - max(_COMMAND_TIMEOUT_S, 2 * self._scenario.step_s))

    def _read_actions(self, task: Task, started_s: float) -> dict[str, FloatArray]:
        oldest_s = self._get_oldest_stamp_s(started_s)
        setpoints = [uav.read_setpoint(oldest_s, task.state.yaw[0, uav.index]) for uav in self._uavs]
        return {group.name: np.array([setpoints[group.agents]]) for group in task.groups}

    def _publish_readings(self, task: Task, uavs: list[SimulatedUav]) -> None:
        """The clock is published last, so that the readings are there when it wakes a node."""
        for uav in uavs:
            for topic, message in uav.make_messages(task.state, self._simulator.reading, self._now_s).items():
                self._publish_message(uav.prefix + topic, message)
        self._publish_message("/clock", Clock(clock=message_conversion.make_header(self._now_s, "").stamp))

    def _publish_message(self, topic: str, message: Any, qos: Any = RELIABLE) -> None:
        if topic not in self._publishers:
            self._publishers[topic] = self._link.node.create_publisher(type(message), topic, qos)
        self._publishers[topic].publish(message)


def _with_raw_actions(scenario: Scenario, can_turn: bool) -> Scenario:
    actions = {group.name: RawAction.from_scenario(group.scenario, can_turn) for group in scenario.agent_groups}
    groups = {name: group.model_copy(update={"action": actions[name]}) for name, group in scenario.groups.items()}
    return scenario.model_copy(update={"groups": groups} if groups else {"action": actions.popitem()[1]})
