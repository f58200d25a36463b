"""The return value of `evaluate`."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...agents.config.report_format import format_outcomes, format_rate, has_team_rate
from ...agents.evaluation.outputs import trajectory_export
from ...agents.evaluation.recording import SAMPLE_COUNT, EpisodeTrajectory, RecordingOptions, TrajectoryStore
from ...agents.evaluation.results import Evaluation
from ...agents.evaluation.rollouts import EpisodeBatch, split_batches
from ...core.errors import SkysweepError
from ...envs.scene.scenario import Scenario
from .evaluation_options import check_episode_indices

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Scores:
    """Data frames and files cover the unperturbed episodes. `repr` returns the command's text output.

    An episode whose trajectory was not kept is run again when a member needs it.
    """

    report: dict[str, Any]  # what `skysweep evaluate --json` prints
    evaluation: Evaluation
    scenario: Scenario
    _repeat_batches: Callable[[Sequence[EpisodeBatch], RecordingOptions], Iterator[Evaluation]]

    def __repr__(self) -> str:
        return "\n".join(_format_report(self.report))

    @property
    def success_rate(self) -> float:
        return self.report["success_rate"]

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode: `success`, `steps`, the team's `return`, and the mission's metrics."""
        evaluation = self.evaluation
        columns = {
            "success": evaluation.successes,
            "steps": evaluation.agents["steps"].max(axis=1).astype(int),
            "return": sum(evaluation.reward_terms.values()),
        }
        return _make_data_frame(columns | evaluation.figures).rename_axis("episode")

    @property
    def flights(self) -> pd.DataFrame:
        """A row for each UAV in each episode: its `outcome`, `steps` and `return`, and its final position."""
        agents = self.evaluation.agents.ravel()
        columns = dict(zip(("episode", "uav"), np.indices(self.evaluation.agents.shape).reshape(2, -1), strict=True))
        columns["outcome"] = np.array(self.evaluation.outcomes.names, object)[agents["outcome"]]
        columns |= {"steps": agents["steps"].astype(int), "return": agents["return"].astype(float)}
        columns |= zip(("north", "east", "altitude"), agents["end"].T.astype(float), strict=True)
        return _make_data_frame(columns)

    @property
    def trajectories(self) -> pd.DataFrame:
        """A row for each UAV and step, as in `write_trajectories`."""
        import pandas as pd

        with tempfile.TemporaryDirectory() as directory:
            self.write_trajectories(path := Path(directory, "trajectories.csv"))
            return pd.read_csv(path, dtype={"outcome": str})

    @property
    def conditions(self) -> pd.DataFrame:
        """A row for `plain` and for each condition: its `success_rate`, and `low` and `high` of the 95% interval."""
        rows = [
            {"condition": name, "success_rate": report["success_rate"]}
            | dict(zip(("low", "high"), report["interval"], strict=True))
            for name, report in ({"plain": self.report} | self.report["conditions"]).items()
        ]
        return _make_data_frame(rows).set_index("condition")

    def write_trajectories(self, path: str | Path) -> None:
        """Write every UAV's position, attitude and action at every step as CSV."""
        trajectory_export.write_trajectories(
            self._iter_trajectories(), self.evaluation.outcomes, Path(path).expanduser()
        )

    def write_layouts(self, path: str | Path) -> None:
        """Write each episode's solids and targets as JSON Lines."""
        trajectory_export.write_layouts(self.evaluation.seeds, self.scenario, Path(path).expanduser())

    def plot(self, path: str | Path) -> None:
        """Plot the trajectories and the position of each failure."""
        from ...agents.evaluation.outputs.trajectory_plots import plot_trajectories

        indices = self.evaluation.select_episodes(SAMPLE_COUNT, SAMPLE_COUNT)
        plot_trajectories(self.scenario, self._load_episodes(indices, needs_details=False), Path(path).expanduser())

    def film(self, path: str | Path, episodes: Sequence[int] = ()) -> None:
        """Render `episodes` as a GIF, by default one success and the first three failures."""
        from ...agents.evaluation.outputs.video import write_video

        indices = list(episodes) or self.evaluation.select_default_episodes()[::-1]
        write_video(self.scenario, self._load_episodes(indices, needs_details=True), indices, Path(path).expanduser())

    def replay(self, path: str | Path, episodes: Sequence[int] = ()) -> None:
        """Write a 3D replay of `episodes` as an HTML file, by default of the first three failures and one success."""
        from ...agents.evaluation.outputs.replay import write_replay

        indices = list(episodes) or self.evaluation.select_default_episodes()
        write_replay(self.scenario, self._load_episodes(indices, needs_details=True), indices, Path(path).expanduser())

    def _iter_trajectories(self) -> Iterator[EpisodeTrajectory]:
        results = iter([self.evaluation])
        if len(self.evaluation.trajectories) < len(self.evaluation.seeds):
            results = self._repeat(split_batches(self.evaluation.seeds), RecordingOptions(max_bytes=math.inf))
        for result in results:
            yield from (trajectory for _, trajectory in sorted(result.trajectories.items()))

    def _load_episodes(self, indices: Sequence[int], needs_details: bool) -> Evaluation:
        """Return the evaluation with a trajectory for each of `indices`."""
        check_episode_indices(indices, len(self.evaluation.seeds))
        trajectories = dict(self.evaluation.trajectories)
        missing = {i for i in indices if i not in trajectories or (needs_details and trajectories[i].details is None)}
        recording = RecordingOptions(tuple(missing) * needs_details, max_bytes=0)
        batches = [batch for batch in split_batches(self.evaluation.seeds) if not missing.isdisjoint(batch.indices)]
        for result in self._repeat(batches, recording) if batches else ():
            trajectories |= {index: result.trajectories[index] for index in missing & result.trajectories.keys()}
        return replace(self.evaluation, store=TrajectoryStore(recording, trajectories))

    def _repeat(self, batches: Sequence[EpisodeBatch], recording: RecordingOptions) -> Iterator[Evaluation]:
        for batch, result in zip(batches, self._repeat_batches(batches, recording), strict=True):
            fields = ["outcome", "steps"]
            if not np.array_equal(result.agents[fields], self.evaluation.agents[fields][batch.indices]):
                raise SkysweepError(
                    f"episodes {batch.indices[0]} to {batch.indices[-1]} ended differently when repeated, so the "
                    "policy or the simulator is not deterministic; name the episodes in `record=`, or evaluate fewer"
                )
            yield result


def _make_data_frame(rows: list[dict[str, Any]] | dict[str, Any]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows)


def _format_rates(report: dict[str, Any]) -> str:
    rates = [f"{name} {format_rate(group)}" for name, group in report.get("groups", {}).items()]
    return ", ".join([format_rate(report)] * (has_team_rate(report) or not rates) + rates)


def _format_report(data: dict[str, Any]) -> Iterator[str]:
    result = f"Success {format_rate(data)}" if has_team_rate(data) else "Opposed sides, evaluated"
    yield f"{result} on {data['episodes']} episodes of {data['scenario']}, detector: {data['detector']}"
    yield from format_outcomes(data)
    width = max(map(len, data["conditions"]), default=0)
    for name, report in data["conditions"].items():
        yield f"{name:{width}}  {_format_rates(report)}"
    if baseline := data.get("against"):
        low, high = baseline["difference_interval"]
        yield f"{baseline['run']}: {_format_rates(baseline)}"
        yield f"Lead over it: {baseline['difference']:+.1%} ({low:+.1%} to {high:+.1%}), p = {baseline['p_value']:.3g}"
        for name, metric in baseline["figure_differences"].items():
            interval = " ({:+.3g} to {:+.3g})".format(*metric["interval"]) if metric["interval"] else ""
            yield f"Difference in {name}: {metric['difference']:+.3g}{interval}"
