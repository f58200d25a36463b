"""A trial that only hovers and does not need torch. Tests load it as the user class `pool_client:HoverTrial`."""

from contextlib import closing
from typing import ClassVar

import numpy as np

from skysweep.agents.trial import Progress, Summary, TrialConfig
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulator import Sensors, Status
from skysweep.envs.simulators.airsim.config import AirSimConfig


class HoverTrial(TrialConfig):
    progress_metric: ClassVar[str] = "train/instances"
    final_metric: ClassVar[str] = "eval/episodes"

    simulator: str = "airsim"
    airsim: AirSimConfig = AirSimConfig()

    @property
    def total_steps(self):
        return 20

    def trainer(self, surroundings):
        return HoverTrainer(self.airsim.worlds, surroundings.simulators)


class HoverRunner:
    def __init__(self, worlds, simulators):
        self.scenario = load_scenario("three-gaps")
        self.simulator = simulators(self.scenario, worlds, Sensors())
        self.readings = np.zeros(worlds, int)  # in each world's episode
        self.ready, self.metrics = np.zeros(worlds, bool), {}
        for world in range(worlds):
            self.reset_world(world)

    def reset_world(self, world):
        self.simulator.reset(world, draw_layout(self.scenario, world))
        self.readings[world] = 0

    def step_worlds(self, length=np.inf):
        """Step each world whose episode is shorter than `length`. Returns how many answered."""
        running = self.readings < length
        flying = np.repeat((self.ready & running)[:, None], len(self.scenario.uav_names), axis=1)
        self.simulator.command(np.zeros((*flying.shape, 3)), flying)
        reading = self.simulator.read()
        self.ready, self.metrics = running & (reading.status == Status.READY), reading.metrics
        self.readings += self.ready
        for world in np.flatnonzero(running & (reading.status == Status.LOST)):
            self.reset_world(int(world))
        return int(self.ready.sum())

    def close(self):
        self.simulator.close()


class HoverTrainer:
    def __init__(self, worlds, simulators):
        self.worlds, self.simulators = worlds, simulators
        self.runner = HoverRunner(worlds, simulators)

    def step(self):
        while not (steps := self.runner.step_worlds()):
            pass
        return Progress(steps, {"train/instances": self.runner.metrics["instances"]}, False)

    def save(self, directory):
        (directory / "nothing").touch()

    def load(self, directory):
        pass

    def finish(self, directory):
        """As an evaluation does, it waits for an episode in every world."""
        self.runner.close()
        with closing(HoverRunner(self.worlds, self.simulators)) as runner:
            while runner.readings.min() < 3:
                runner.step_worlds(3)
        return Summary({"eval/episodes": len(runner.readings)}, {})

    def close(self):
        self.runner.close()
