"""Runs a bundle: from one UAV's readings to its command, through the sensors and the action used in training."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import ByteArray, FloatArray
from ....core.errors import SkysweepError
from ....envs.config.control_mode import ControlMode
from ....envs.geometry.bounding_boxes import BOX_VALUES, to_box_values
from ....envs.readings import ATTITUDE, MOTION_COLUMNS, VELOCITY, Imager
from ....envs.sensors import Own
from ....envs.sensors.sensor_set import FrameStack, Observation
from ...detector.runtime import OnnxYolo, open_session
from ...policies.signature import ACTIONS, MEMORY, NEXT_MEMORY
from .bundle import DETECTOR, PLANNER, POLICY, Bundle


class OnnxPolicy:
    def __init__(self, directory: Path) -> None:
        self._session = open_session(directory / POLICY)
        self._inputs = [entry.name for entry in self._session.get_inputs()]  # omits the inputs that the network ignores
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Inputs and outputs are arrays (n, ...), keyed by their names in the graph."""
        outputs = self._session.run(None, {name: inputs[name] for name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))


@dataclass(frozen=True)
class Senses:
    """A vehicle's readings at one step. Fields that the bundle does not need may be omitted."""

    raw: Mapping[str, NDArray[Any]]  # by the names in `Pilot.sensors`, each as one UAV's row of a `Reading`
    altitude: float  # above the ground
    heading: float = math.nan  # radians clockwise from north; `motion` holds it too
    motion: FloatArray | None = None  # as a row of `Reading.motion`
    position: FloatArray | None = None  # north, east and altitude, in the scenario's frame
    goal: FloatArray | None = None  # likewise


@dataclass(frozen=True)
class ControlOutput:
    velocity: FloatArray  # north, east and up, in m/s; not finite if a reading was not
    arrived: bool = False  # by the bundle's `arrival`
    yaw_rate_dps: float | None = None  # clockwise; None holds the heading
    mode: ControlMode = ControlMode.VELOCITY
    setpoint: FloatArray | None = None  # the command of any other `mode`, for which `velocity` is NaN

    @property
    def is_finite(self) -> bool:
        if self.setpoint is None:
            return bool(np.isfinite([*self.velocity, self.yaw_rate_dps or 0]).all())
        holds_heading = self.mode == ControlMode.ATTITUDE and math.isnan(self.setpoint[2])
        return bool(np.isfinite(np.delete(self.setpoint, 2) if holds_heading else self.setpoint).all())

    def to_setpoint(self) -> FloatArray:
        """Return the setpoint of any mode, as `ControlMode` defines it."""
        yaw_rate = math.nan if self.yaw_rate_dps is None else math.radians(self.yaw_rate_dps)
        return np.append(self.velocity, yaw_rate) if self.setpoint is None else self.setpoint


@dataclass(frozen=True)
class _ActionState:
    """An `OwnState`, with the leading axes (1, group size)."""

    position: FloatArray
    motion: FloatArray
    velocity: FloatArray
    yaw: FloatArray


class Pilot:
    def __init__(self, directory: Path) -> None:
        self.bundle = bundle = Bundle.read(directory)
        self._policy, self._sensor_set = OnnxPolicy(directory), bundle.make_sensor_set()
        self._detector = OnnxYolo(directory / DETECTOR) if bundle.needs_box else None
        self._waypoint = _load_planner(directory) if bundle.guided else None
        self.colour_px = self._detector.px if self._detector else 0
        self.sensors = self._sensor_set.asks(self.colour_px)  # the cameras and rays that `Senses.raw` is to hold
        self._stack = FrameStack(self._sensor_set.specs, bundle.frames, 1)
        self._memory: FloatArray = np.zeros((1, bundle.policy.memory), np.float32)
        self._has_frames, self._steps = False, 0
        self._warm_up()

    def step(self, senses: Senses) -> ControlOutput:
        """Return the command for `senses`. Call it once per `step_s`."""
        own = self._make_own_state(senses)
        guided = replace(own, goal=self._waypoint(own.position, own.goal)) if self._waypoint else own
        observation = self._observe(senses, guided, self._sensor_set.specs)
        if not all(np.isfinite(values).all() for values in observation.values()):  # NaN would persist in a GRU
            return ControlOutput(np.full(3, np.nan))
        stacked = self._stack.push(observation, np.ones(1, bool), np.array([not self._has_frames]))
        outputs = self._run_policy(stacked)
        self._has_frames, self._steps, self._memory = True, self._steps + 1, outputs.get(NEXT_MEMORY, self._memory)
        if arrived := self._has_arrived(own):
            self._reset_episode()
        return replace(self._compute_command(outputs[ACTIONS][0], senses, own), arrived=arrived)

    def decide(self, grey: ByteArray, colour: ByteArray, altitude: float) -> ControlOutput:
        """`step` for the FF-PPO paper's sensors: a grey frame (84, 84), and an RGB one of `colour_px` a side."""
        return self.step(Senses({"grey": grey, "colour": colour}, altitude))

    def forget(self) -> None:
        """Reset the frame stack, the recurrent state and the clock, as at an episode's first step."""
        self.reset_frame_stack()
        self._reset_episode()

    def reset_frame_stack(self) -> None:
        """Call it after a missed step, since stacked frames must be consecutive. The recurrent state is kept."""
        self._has_frames = False

    def _reset_episode(self) -> None:
        self._memory, self._steps = np.zeros_like(self._memory), 0

    def _make_own_state(self, senses: Senses) -> Own:
        """Fields that nothing declares a need for are NaN, so that an undeclared read is detected."""
        bundle = self.bundle

        def select_row(values: FloatArray | None, needed: bool, size: int) -> FloatArray:
            return np.array([values], float) if needed and values is not None else np.full((1, size), np.nan)

        box: FloatArray = np.full((1, BOX_VALUES), np.nan, np.float32)
        if self._detector:
            box = to_box_values(self._detector.boxes(senses.raw["colour"][None]))
        position = select_row(senses.position, bundle.needs_position, 3)
        goal = select_row(senses.goal, bundle.needs_goal, 3)
        motion = select_row(senses.motion, bundle.needs_motion, MOTION_COLUMNS)
        return Own(position, motion, goal, box, np.array([self._steps * bundle.step_s]))

    def _compute_command(
        self, action: NDArray[Any], senses: Senses, own: Own, others: tuple[NDArray[Any], float] | None = None
    ) -> ControlOutput:
        """As in training, the action gets a row for each UAV of the group. The other rows repeat this UAV's, unless
        `others` gives their action and an offset to their state."""
        bundle, (index, size) = self.bundle, self.bundle.group or (0, 1)
        heading = senses.heading if senses.motion is None else senses.motion[ATTITUDE + 2]
        actions = np.repeat((action if others is None else others[0])[None, None], size, axis=1)
        position, motion = (np.repeat(values[None], size, axis=1) for values in (own.position, own.motion))
        actions[0, index], position[..., 2], motion[..., ATTITUDE + 2] = action, senses.altitude, heading
        if others:
            is_other = np.arange(size)[:, None] != index
            position, motion = position + others[1] * is_other, motion + others[1] * is_other
        state = _ActionState(position, motion, motion[..., VELOCITY : VELOCITY + 3], motion[..., ATTITUDE + 2])
        command = bundle.action.make_command(actions, state, bundle.site)
        setpoints = np.asarray(command.to_setpoint(), float)[0]
        if bundle.group is None and len(setpoints) > 1:  # format 2 has no group, so its action spans the team
            index = bundle.uav
        if command.mode != ControlMode.VELOCITY:
            return ControlOutput(np.full(3, np.nan), mode=command.mode, setpoint=setpoints[index])
        yaw_rate_dps = None if command.yaw_rate_dps is None else math.degrees(setpoints[index, 3])
        return ControlOutput(setpoints[index, :3], yaw_rate_dps=yaw_rate_dps)

    def _observe(self, senses: Senses, own: Own, names: Mapping[str, Any]) -> Observation:
        sensor_set, observation = self._sensor_set, {}
        for name in names:
            raw = senses.raw.get(sensor_set.sources.get(name, name))
            values = sensor_set.sensors[name].observe(None if raw is None else raw[None], own)
            observation[name] = np.asarray(values, sensor_set.specs[name].dtype)
        return observation

    def _run_policy(self, observation: Observation) -> dict[str, NDArray[Any]]:
        named = {array.name: observation[sensor] for sensor, array in self.bundle.policy.inputs.items()}
        return self._policy(named | {MEMORY: self._memory})

    def _has_arrived(self, own: Own) -> bool:
        if (arrival := self.bundle.arrival) is None:
            return False
        if arrival.by == "box_area":
            return bool(own.box[0, 4] > arrival.limit)
        return math.dist(own.goal[0], own.position[0]) < arrival.limit

    def _warm_up(self) -> None:
        """Check the components' inputs, and let ONNX Runtime allocate before the first command is due."""
        raw = {name: _make_blank_frame(imager) for name, imager in self.sensors.cameras.items()}
        raw |= {name: np.ones(len(rays.bearings_deg)) for name, rays in self.sensors.rays.items()}
        senses = Senses(raw, 1.0, 1.0, np.ones(MOTION_COLUMNS), np.ones(3), np.full(3, 9.0))
        real = {
            name: spec for name, spec in self._sensor_set.specs.items() if name not in self.bundle.simulated_sensors
        }
        for _ in range(2):
            observation = self._observe(senses, self._make_own_state(senses), real)
            self._run_policy(
                {name: np.zeros((1, *array.shape), array.dtype) for name, array in self.bundle.policy.inputs.items()}
            )
        for name, values in observation.items():
            if np.isnan(values).any():
                raise SkysweepError(
                    f"sensors.{name}: gives NaN on board, where it gets only what it declares; set its needs_motion, "
                    "needs_position, needs_goal and needs_box to what it reads"
                )
        self._check_action(senses)

    def _check_action(self, senses: Senses) -> None:
        spec, own = self.bundle.action.spec(), self._make_own_state(senses)
        action, other_action = (np.full(spec.shape, value, spec.dtype) for value in (0.5, spec.high))
        output = self._compute_command(action, senses, own)
        if not output.is_finite:
            raise SkysweepError(
                "action: gives NaN on board, where it gets only what it declares; set its needs_motion and "
                "needs_position to what it reads"
            )
        beside_others = self._compute_command(action, senses, own, (other_action, 1.0))
        if not np.allclose(output.to_setpoint(), beside_others.to_setpoint(), equal_nan=True):
            raise SkysweepError("action: reads other UAVs' actions or states; expected only the UAV's own on board")


def _load_planner(directory: Path) -> Callable[[FloatArray, FloatArray], FloatArray]:
    try:
        from .waypoint_planner import OnboardPlanner
    except ModuleNotFoundError:
        raise SkysweepError(
            f"{directory}: contains the planner; run `pip install numba safetensors` on board"
        ) from None
    return OnboardPlanner(directory / PLANNER).compute_waypoint


def _make_blank_frame(imager: Imager) -> NDArray[Any]:
    if imager.kind == "boxes":
        return np.zeros(4 * imager.targets)
    shape = imager.height, imager.width, *[3] * (imager.kind == "colour")
    return np.ones(shape, np.float32 if imager.kind == "depth" else np.uint8)
