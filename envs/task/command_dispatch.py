"""Converts each group's actions to commands, and sends them to the simulator as one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import Array, cast_like, clip, copy_where, is_numpy, make_read_only, to_numpy
from ...core.errors import SkysweepError
from ..actions import Command
from ..config.control_mode import ControlMode, require_control_mode
from ..scene.scenario import AgentGroup
from ..sensors import Own
from ..state import State
from .user_calls import UserCalls, name_errors, supports_tensors


class CommandDispatcher:
    def __init__(self, groups: Sequence[AgentGroup], state: State, simulator: Any, user_calls: UserCalls) -> None:
        self._groups, self._state, self._simulator, self._user_calls = groups, state, simulator, user_calls
        actions, backend = [group.scenario.action for group in groups], state.backend
        self._specs = [action.spec() for action in actions]
        for action in actions:
            require_control_mode(simulator, action.mode)
        self._turns = any(action.turns for action in actions)
        if self._turns and all(action.mode == ControlMode.VELOCITY for action in actions):
            require_method(simulator, "turn")
        modes = np.repeat([int(action.mode) for action in actions], [group.count for group in groups])
        self._modes = backend.from_numpy(modes.astype(np.int64)) if modes.any() else None
        self._has_drift = any(state.site.drift_spread_mps) or not supports_tensors(state.site.mission)  # type: ignore[attr-defined]
        is_uniform = all(state.action.shape[2:] == spec.shape for spec in self._specs)
        self._stored = [
            state.action[:, group.agents] if is_uniform else state.action[:, group.agents, : spec.size]
            for group, spec in zip(groups, self._specs, strict=True)
        ]

    def store_actions(self, actions: Array | Mapping[str, Array], acting: Array, checks_values: bool) -> None:
        """Write the acting UAVs' actions to `state.action`, within their limits."""
        for group, spec, stored in zip(self._groups, self._specs, self._stored, strict=True):
            values = actions[group.name] if isinstance(actions, Mapping) else actions[:, group.agents]
            mask = acting[:, group.agents]
            if checks_values:
                if tuple(values.shape) != (expected := (*mask.shape, *spec.shape)):
                    raise SkysweepError(f"actions: expected the shape {expected}, got {tuple(values.shape)}")
                if not np.isfinite(to_numpy(values)[to_numpy(mask)]).all():
                    raise FloatingPointError("an action is not finite")
            copy_where(stored, cast_like(clip(values, spec.low, spec.high), stored).reshape(stored.shape), mask)

    def send(self, estimates: tuple[Array, Array], acting: Array) -> None:
        """`estimates` are the position and the motion that the UAVs sense."""
        xp, commands = self._state.xp, []
        for group, spec, stored in zip(self._groups, self._specs, self._stored, strict=True):
            values = stored.reshape(*stored.shape[:2], *spec.shape)
            values = xp.astype(values, xp.int64, copy=False) if spec.choices else values
            command = self._make_command(group, values, *(array[:, group.agents] for array in estimates))
            if command.mode == ControlMode.VELOCITY and self._has_drift:
                command = replace(command, velocity=command.velocity + self._state.drift[:, None])
            commands.append(command)
        if self._modes is not None:
            setpoints = [command.to_setpoint() for command in commands]
            width = max(setpoint.shape[-1] for setpoint in setpoints)
            merged = self._state.backend.make_zeros((*self._state.shape, width))
            for group, setpoint in zip(self._groups, setpoints, strict=True):
                merged[:, group.agents, : setpoint.shape[-1]] = setpoint
            self._simulator.control(self._modes, merged, acting)
            return
        if self._turns:
            rates = [xp.zeros_like(c.velocity[..., 0]) if c.yaw_rate_dps is None else c.yaw_rate_dps for c in commands]
            self._simulator.turn(xp.concat(rates, axis=1))
        self._simulator.command(xp.concat([command.velocity for command in commands], axis=1), acting)

    def _make_command(self, group: AgentGroup, values: Array, position: Array, motion: Array) -> Command:
        action, site = group.scenario.action, group.scenario
        if supports_tensors(action):
            return action.make_command(values, Own(position, motion, None, None, None), site)  # type: ignore[arg-type]
        self._user_calls.register(name := f"the action {action.kind}")
        own = Own(make_read_only(to_numpy(position)), make_read_only(to_numpy(motion)), None, None, None)  # type: ignore[arg-type]
        with name_errors(name):
            command = action.make_command(to_numpy(values).copy(), own, site)
        setpoint = command.to_setpoint()
        if setpoint.shape[:-1] != position.shape[:2] or not np.isfinite(setpoint[..., :3]).all():
            raise SkysweepError(
                f"{name}: expected a finite command for {position.shape[:2]} UAVs, got {setpoint.shape}"
            )
        arrays = {key: value for key, value in vars(command).items() if is_numpy(value)}
        return replace(command, **{key: self._state.backend.from_numpy(value) for key, value in arrays.items()})


def require_method(simulator: Any, name: str) -> None:
    if not hasattr(simulator, name):
        raise SkysweepError(f"the simulator has no `{name}`, which this scenario needs; choose another")
