"""Runs a script for one group in a batch of environments."""

import numpy as np

from ...core.arrays import Array, Backend, to_numpy
from ...envs.scene.scenario import Scenario
from ...envs.task.results import StepResult
from .base import Script


class ScriptedPolicyRunner:
    def __init__(self, script: Script, scenario: Scenario, env_count: int, group_name: str | None = None) -> None:
        """`group_name` is needed in a scenario that has groups."""
        self._script = script
        self._group = next(group for group in scenario.agent_groups if group_name in (None, group.name))
        self._memory = np.zeros((env_count, self._group.count, script.remembers))

    def act(self, step: StepResult) -> Array:
        """Return the group's actions for the next step."""
        scenario, acting = self._group.scenario, to_numpy(step.acting)[:, self._group.agents]
        self._memory[to_numpy(step.started)] = 0
        rows, actions = np.nonzero(acting), scenario.action.spec().zeros(*acting.shape)
        if acting.any():
            observation = {name: to_numpy(values)[rows] for name, values in step.observations[self._group.name].items()}
            memory = self._memory[rows]
            actions[rows] = self._script.act(observation, rows[1], memory, scenario)
            self._memory[rows] = memory
        return Backend.from_array(step.acting).from_numpy(actions)
