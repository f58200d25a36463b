"""The driver's side of a tournament: which matches each trial has left, and the recording of their results."""

from collections.abc import Mapping

from ....agents.trial import TrialConfig
from ...config import Experiment
from ...config.sweep import MAX_TRIALS
from ..recording.recorder import Recorder
from ..search.tournament import Tournament
from ..store.sweep_state import Journal, Trial
from .worker import Match


class TournamentRunner:
    """Create it once training has ended. Matches between unchanged models are not played again."""

    def __init__(self, experiment: Experiment, journal: Journal, recorder: Recorder) -> None:
        self._experiment, self._journal, self._recorder = experiment, journal, recorder
        self._config = experiment.settings.tournament
        self._tournament = tournament = Tournament(journal.ledger.trials.values(), self._config.opponents)
        self.pending_trials = {
            trial.number: trial for trial in tournament.entrants if tournament.list_missing_opponents(trial)
        }
        self._record_if_complete()

    def list_matches(self, home: Trial) -> list[Match]:
        return [
            Match(str(away.output), home.number * MAX_TRIALS + away.number, self._config.episodes)
            for away in self._tournament.list_missing_opponents(home)
        ]

    def get_rules(self, trial_config: TrialConfig) -> TrialConfig:
        """Return the sweep's base config, so that no trial plays under rules of its own, with the trial's resources."""
        return self._experiment.trial.changed(trial_config.model_dump(mode="json", include={"compute"}))

    def record_matches(self, home: Trial, win_rates: Mapping[str, float]) -> None:
        home.matches = home.matches | dict(win_rates)
        del self.pending_trials[home.number]
        self._record_if_complete()

    def _record_if_complete(self) -> None:
        episode_count = 2 * len(self._tournament.panel) * self._config.episodes
        for trial in () if self.pending_trials else self._tournament.entrants:
            result = self._tournament.compute_win_rate(trial), episode_count
            if result != (trial.win_rate, trial.tournament_episodes):
                trial.win_rate, trial.tournament_episodes = result
                self._journal.mark_changed(trial)
                self._recorder.record_rating(trial)
