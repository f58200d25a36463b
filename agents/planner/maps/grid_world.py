"""The grid as a Gymnasium environment, for model-free learners."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from ....core.arrays import FloatArray
from ....envs.maps.grid import MOVES, can_move
from .problem_generator import PlanningProblem

_STEP_COST, _COLLISION_COST, _PROGRESS_GAIN, _ARRIVAL_GAIN = 0.05, 0.5, 0.3, 1.0


class GridWorld(gymnasium.Env[FloatArray, int]):
    """Each episode is in one of `problems`, from a random start. The observation is the map as a flat image.

    The reward is shaped by the true distance to the goal. A collision is penalised but does not end the episode.
    """

    def __init__(self, problems: Sequence[PlanningProblem]) -> None:
        self._problems, self._size = problems, len(problems[0].blocked)
        self.observation_space = gymnasium.spaces.Box(-16, 16, (self._size**2,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[FloatArray, dict]:
        super().reset(seed=seed)
        self._problem = self._problems[int(self.np_random.integers(len(self._problems)))]
        self._cell, self._moves = self._problem.draw_route(self.np_random).start, 0
        return self._render_observation(), {}

    def step(self, action: int) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        (x, y), (dx, dy), distance = self._cell, MOVES[action], self._problem.distance
        collided = not can_move(self._problem.blocked, x, y, dx, dy)
        self._cell, self._moves = (x, y) if collided else (x + dx, y + dy), self._moves + 1
        arrived, progress = self._cell == self._problem.goal, float(distance[y, x] - distance[self._cell[::-1]])
        reward = _PROGRESS_GAIN * progress + _ARRIVAL_GAIN * arrived - _COLLISION_COST * collided - _STEP_COST
        truncated = not arrived and self._moves >= 3 * self._size
        return self._render_observation(), reward, arrived, truncated, {"collided": collided}

    def _render_observation(self) -> FloatArray:
        """Scale obstacles down so that the UAV's single pixel dominates the input."""
        image = self._problem.blocked * np.float32(-2 / self._size)
        image[self._problem.goal[::-1]], image[self._cell[::-1]] = -2, 16
        return image.ravel()
