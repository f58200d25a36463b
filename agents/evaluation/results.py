"""The result of an evaluation: a compact table of its episodes, and the metrics over them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import BoolArray, FloatArray
from ...envs.config.termination import Outcome, Outcomes
from ...envs.task.batched_env import Episode, Seed, Task
from ...envs.task.episode_statistics import MAX_UAV_CURVES
from .episode_metrics import add_prefix, compute_wilson_interval
from .recording import DETAILED_FAILURE_COUNT, EpisodeTrajectory, TrajectoryStore

_AGENT_DTYPE = np.dtype([("outcome", np.int16), ("steps", np.int32), ("return", np.float32), ("end", np.float32, 3)])
_MIN_EXPECTED_JOINT_SUCCESSES = 8  # with fewer, two UAVs may never succeed together by chance


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The first axis of each array is the episode, in the order of `seeds`."""

    seeds: Sequence[Seed]
    successes: BoolArray
    agents: NDArray[Any]  # (episodes, uavs), structured: `outcome`, `steps`, `return` and the `end` position
    reward_terms: dict[str, FloatArray]  # summed over the episode and the team
    figures: dict[str, FloatArray]  # the mission's metrics; NaN where an episode has none
    group_successes: dict[str, BoolArray]
    detector: str
    outcomes: Outcomes
    detailed_reward_names: list[str]  # of the `reward_terms` in a trajectory's details
    store: TrajectoryStore | None = None
    label_prefix: str = field(default="", kw_only=True)  # precedes an episode's index in titles

    @classmethod
    def from_episodes(
        cls, episodes: Sequence[Episode], task: Task, detector: str, store: TrajectoryStore | None
    ) -> Evaluation:
        agents = np.empty((len(episodes), task.shape[1]), _AGENT_DTYPE)
        for row, episode in zip(agents, episodes, strict=True):
            row["outcome"], row["steps"], row["end"] = episode.outcomes, episode.steps, episode.ends
            row["return"] = episode.rewards.sum(axis=1)
        terms = np.array([episode.rewards.sum(axis=0) for episode in episodes])
        return cls(
            [episode.seed for episode in episodes],
            np.array([episode.success for episode in episodes]),
            agents,
            dict(zip(task.reward_names, terms.T, strict=True)),
            _join_columns([episode.figures for episode in episodes], [1] * len(episodes)),
            _join_columns([episode.group_success for episode in episodes], [1] * len(episodes)),
            detector,
            task.outcomes,
            task.weighted_reward_names,
            store,
        )

    @classmethod
    def concatenate(cls, batches: Iterable[Evaluation]) -> Evaluation:
        """Join consecutive batches. Their trajectories are merged, and thereby pruned, as each batch arrives."""
        parts: list[Evaluation] = []
        for batch in batches:
            if parts and parts[0].store and batch.store:
                parts[0].store.merge(batch.store)
            parts.append(replace(batch, store=None) if parts else batch)
        counts = [len(part.seeds) for part in parts]
        return replace(
            parts[0],
            seeds=[seed for part in parts for seed in part.seeds],
            successes=np.concatenate([part.successes for part in parts]),
            agents=np.concatenate([part.agents for part in parts]),
            reward_terms=_join_columns([part.reward_terms for part in parts], counts),
            figures=_join_columns([part.figures for part in parts], counts),
            group_successes=_join_columns([part.group_successes for part in parts], counts),
        )

    @property
    def trajectories(self) -> dict[int, EpisodeTrajectory]:
        """The recorded trajectories, by episode index."""
        return self.store.trajectories if self.store else {}

    @property
    def agent_successes(self) -> BoolArray:
        return self.outcomes.succeeds[self.agents["outcome"]]

    @property
    def is_opposed(self) -> bool:
        """Whether the UAVs form sides that never succeed together, so that the team's success rate means little."""
        if len(self.group_successes) > 1:
            successes = np.array(list(self.group_successes.values()))
            return bool(not successes.all(axis=0).any() and successes.any(axis=0).mean() > 0.5)
        successes = self.agent_successes[:10_000].astype(np.float32)
        joint_counts, counts = successes.T @ successes, successes.sum(axis=0)
        expected_counts = np.outer(counts, counts) / len(successes)
        return bool(((joint_counts == 0) & (expected_counts >= _MIN_EXPECTED_JOINT_SUCCESSES)).any())

    @property
    def scores(self) -> dict[str, float]:
        """Returns and reward terms are summed over the team. An outcome is a fraction of all the UAVs' outcomes."""
        terms = _compute_means(self.reward_terms)
        return {
            "success_rate": float(self.successes.mean()),
            "return": sum(terms.values()),
            "episode_steps": float(self.agents["steps"].max(axis=1).mean()),
            **add_prefix("outcome", self._compute_outcome_fractions()),
            **add_prefix("reward", terms),
            **{f"group/{name}/success_rate": rate for name, rate in _compute_means(self.group_successes).items()},
            **add_prefix("mission", _compute_means(self.figures)),
        }

    def compute_agent_scores(self, uav_names: Sequence[str]) -> dict[str, float]:
        """Return each UAV's metrics, or nothing for a team of more than `MAX_UAV_CURVES`."""
        if len(uav_names) > MAX_UAV_CURVES:
            return {}
        agents = self.agents
        columns = {"success_rate": self.agent_successes, "return": agents["return"], "episode_steps": agents["steps"]}
        return {
            f"uav/{name}/{key}": float(column[:, index].mean(dtype=float))
            for index, name in enumerate(uav_names)
            for key, column in columns.items()
        }

    def make_report(self) -> dict[str, Any]:
        scores, rates = self.scores, self.agent_successes.mean(axis=0).tolist()
        report = _describe_rate(self.successes) | {
            "episodes": len(self.seeds),
            "detector": self.detector,
            "return": scores["return"],
            "episode_steps": scores["episode_steps"],
            "outcomes": self._compute_outcome_fractions(),
            "figures": _compute_means(self.figures),
            "uav_success_rates": {f"uav_{uav}": rate for uav, rate in enumerate(rates)},
        }
        if self.group_successes:
            report["groups"] = {name: _describe_rate(successes) for name, successes in self.group_successes.items()}
        return report | ({"opposed": True} if self.is_opposed else {})

    def select_episodes(self, failure_count: int, success_count: int) -> list[int]:
        """Return the indices of the first `failure_count` failures, then of the first `success_count` successes."""
        failed, succeeded = np.flatnonzero(~self.successes), np.flatnonzero(self.successes)
        return [*failed[:failure_count].tolist(), *succeeded[:success_count].tolist()]

    def select_default_episodes(self) -> list[int]:
        """Return the episodes that a video or a replay shows by default, whose details a recording always keeps."""
        return self.select_episodes(DETAILED_FAILURE_COUNT, 1)

    def format_title(self, index: int) -> str:
        """Return an episode's label, with its successful groups or its most frequent failure causes."""
        outcomes = self.agents["outcome"][index]
        codes, counts = np.unique(outcomes[self.outcomes.failed(outcomes)], return_counts=True)
        causes = [self.outcomes.names[code].replace("_", " ") for code in codes[np.argsort(-counts, kind="stable")[:2]]]
        result = "success" if self.successes[index] else ", ".join(causes) or "failure"
        winners = [name for name, successes in self.group_successes.items() if successes[index]]
        if 0 < len(winners) < len(self.group_successes):
            result = f"success of {', '.join(winners)}"
        return f"episode {self.label_prefix}{index}: {result}"

    def _compute_outcome_fractions(self) -> dict[str, float]:
        counts = np.bincount(self.agents["outcome"].ravel(), minlength=len(self.outcomes.names))
        total = counts.sum() - counts[Outcome.FLYING]
        codes = sorted(self.outcomes.codes.items(), key=lambda item: item[1])
        return {name: float(counts[code] / total) for name, code in codes}


def _join_columns(parts: Sequence[Mapping[str, Any]], counts: Sequence[int]) -> dict[str, NDArray[Any]]:
    """Concatenate each name's values. A part that lacks the name contributes its count of NaNs."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        name: np.hstack([part.get(name, [np.nan] * count) for part, count in zip(parts, counts, strict=True)])
        for name in names
    }


def _compute_means(columns: Mapping[str, NDArray[Any]]) -> dict[str, float]:
    """Return each column's mean over its finite values, omitting a column that has none."""
    finite_columns = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {name: float(values.mean()) for name, values in finite_columns.items() if len(values)}


def _describe_rate(successes: BoolArray) -> dict[str, Any]:
    return {
        "success_rate": float(successes.mean()),
        "interval": compute_wilson_interval(int(successes.sum()), len(successes)),
    }
