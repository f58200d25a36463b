"""The planner's trial kinds. Each imports its trainer on use, so that reading a config stays fast."""

from ..trial import Surroundings, Trainer, TrialConfig
from .config import DqnConfig, PlannerConfig


class PlannerTrial(PlannerConfig, TrialConfig):
    def trainer(self, surroundings: Surroundings) -> Trainer:
        from .training.trainer import PlannerTrainer

        return PlannerTrainer(self, surroundings)


class DqnTrial(DqnConfig, TrialConfig):
    def trainer(self, surroundings: Surroundings) -> Trainer:
        from .training.dqn import DqnTrainer

        return DqnTrainer(self, surroundings)
