import numpy as np

from skysweep.envs.missions import Reward


class OffLevel(Reward):
    """Metres above or below the goal's altitude."""

    def __call__(self, state):
        return np.abs(state.position[..., 2] - state.goals[..., 2])
