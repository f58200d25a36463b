"""A Simulator. This one builds on the embedded one; yours needs only the methods of `skysweep.envs.simulator`."""

import numpy as np

from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator


class Gusty(EmbeddedSimulator):
    """Pushes each UAV a little differently in every step."""

    def __init__(self, scenario, n_worlds, sensors):
        super().__init__(scenario, n_worlds, sensors)
        self.rng = np.random.default_rng(0)

    def command(self, velocity, flying):
        super().command(velocity + self.rng.normal(0, (0.5, 0.5, 0.1), velocity.shape), flying)

    def read(self):
        reading = super().read()
        reading.metrics["gust_mps"] = 0.5  # logged as sim/gust_mps
        return reading
