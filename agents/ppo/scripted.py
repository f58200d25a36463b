"""A trial whose team is a script. It trains nothing, and is scored and stored as a trained team is."""

from pathlib import Path

from ..config.ppo import FfPpoConfig
from ..evaluation import final_evaluation
from ..policies.initial_team import make_initial_team
from ..trial import Progress, Summary, Surroundings


class ScriptTrainer:
    def __init__(self, config: FfPpoConfig, surroundings: Surroundings) -> None:
        self._team, self._surroundings = make_initial_team(config, surroundings), surroundings

    def step(self) -> Progress:
        """A sweep tracks a trial's progress by its step count, so this counts as one step."""
        return Progress(1, {}, done=True)

    def save(self, directory: Path) -> None:
        self._team.save(directory)

    def load(self, directory: Path) -> None:
        pass

    def finish(self, directory: Path) -> Summary:
        final_evaluation.save_model(self._team, self._surroundings, directory)
        report = {"env_steps": 0, "evaluation": None}
        if not self._team.config.evaluation.episodes:
            return Summary({}, report)
        result = final_evaluation.evaluate_model(self._team, self._surroundings, directory)
        script = {"script": self._team.script.kind} if self._team.script else {}
        return Summary(result.metrics, report | {"evaluation": result.report | script})

    def close(self) -> None:
        pass
