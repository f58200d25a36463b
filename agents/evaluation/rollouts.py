"""Runs a team on given episodes, without exploration."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ...envs.scene.scenario import Scenario
from ...envs.task.batched_env import Episode, Seed, StepResult, Task
from ..common.factories import make_task
from ..config.rl_trial import RlTrialConfig
from ..policies.policy_runner import TeamRunner
from ..policies.team import Team
from ..trial import Surroundings
from .recording import EpisodeTrajectory, RecordingOptions, StepRecorder, TrajectoryStore
from .results import Evaluation
from .value_estimates import ValueEstimatingRunner

MAX_ENVS = 128
# The episodes of a batch share a noise generator, so a result can be reproduced only with the same batches.
BATCH_EPISODES = 500


class BatchedPolicy(Protocol):
    """A policy for a batch of environments. If it has a `close` method, that is called after the last episode."""

    def act(self, step: StepResult) -> Any:
        """Return actions (worlds, uavs, ...) for the next step, or such an array for each group by its name."""


PolicyFactory = Callable[[Scenario, int], BatchedPolicy]
"""Takes the scenario and the number of environments."""


@dataclass(frozen=True)
class AgentDropout:
    """Deactivates the UAV with index `uav` after `step` steps. The others are scored without it."""

    uav: int
    step: int = 0


@dataclass(frozen=True)
class Perturbation:
    """Failures that an evaluation injects into the scenario."""

    dropout: float = 0.0  # the probability that a detection is missed
    agent_dropout: AgentDropout | None = None
    without: tuple[str, ...] = ()  # as in `TaskConfig`


@dataclass(frozen=True)
class EpisodeBatch:
    first_index: int
    seeds: Sequence[Seed]

    @property
    def indices(self) -> range:
        return range(self.first_index, self.first_index + len(self.seeds))


def split_batches(seeds: Sequence[Seed]) -> list[EpisodeBatch]:
    return [
        EpisodeBatch(start, seeds[start : start + BATCH_EPISODES]) for start in range(0, len(seeds), BATCH_EPISODES)
    ]


def count_envs(config: RlTrialConfig, episode_count: int) -> int:
    return min(episode_count, MAX_ENVS if config.simulator == "embedded" else config.worlds)


def iter_episodes(task: Task, seeds: Sequence[Seed], act: Callable[[StepResult], Any]) -> Iterator[Episode]:
    """Yield each seed's episode as it finishes. All run to their end, so that short episodes are not favoured."""
    pending_seeds = iter(seeds)
    for env_index, seed in zip(range(task.shape[0]), pending_seeds, strict=False):
        task.begin(env_index, seed)
    actions, remaining_count = None, len(seeds)
    while remaining_count:
        step = task.step(actions)
        actions = act(step)
        for episode in step.finished:
            remaining_count -= 1
            yield episode
            if (next_seed := next(pending_seeds, None)) is not None:
                task.begin(episode.world, next_seed)


def iter_trajectories(
    task: Task, seeds: Sequence[Seed], act: Callable[[StepResult], Any]
) -> Iterator[EpisodeTrajectory]:
    """As `iter_episodes`, yielding each episode with its trajectory."""
    with closing(StepRecorder(task, records_details=False)) as recorder:

        def record_and_act(step: StepResult) -> Any:
            recorder.record_step(step, None)
            return act(step)

        yield from map(recorder.read_trajectory, iter_episodes(task, seeds, record_and_act))


def evaluate(
    team: Team | PolicyFactory,
    config: RlTrialConfig,
    context: Surroundings,
    seeds: Sequence[Seed],
    perturbation: Perturbation | None = None,
    recording: RecordingOptions | None = None,
) -> Evaluation:
    """Run `team` in the scenario, simulator and detector of `config`. Without `recording`, no trajectory is kept."""
    return Evaluation.concatenate(
        evaluate_batch(team, config, context, batch, perturbation or Perturbation(), recording)
        for batch in split_batches(seeds)
    )


def evaluate_batch(
    team: Team | PolicyFactory,
    config: RlTrialConfig,
    context: Surroundings,
    batch: EpisodeBatch,
    perturbation: Perturbation,
    recording: RecordingOptions | None,
    on_episode: Callable[[], None] = lambda: None,
) -> Evaluation:
    seeds, thread_count, episodes = batch.seeds, config.compute.threads, {}
    noise_seed = int(np.random.default_rng(seeds[0]).integers(2**31))
    indices = dict(zip(seeds, batch.indices, strict=True))
    store = TrajectoryStore(recording) if recording else None
    with ExitStack() as stack:
        failures = perturbation.dropout, perturbation.without
        task = make_task(config, context, count_envs(config, len(seeds)), noise_seed, thread_count, *failures)
        stack.callback(task.close)
        policy = _make_policy(team, task, thread_count, estimates_values=bool(store))
        stack.callback(getattr(policy, "close", lambda: None))
        recorder = stack.enter_context(closing(StepRecorder(task, records_details=True)))

        def act(step: StepResult) -> Any:
            if dropout := perturbation.agent_dropout:
                task.deactivate_agent(dropout.uav, dropout.step)
            if step.moved.any():
                context.alive()
            actions = policy.act(step)
            if store:
                recorder.record_step(step, policy.values if isinstance(policy, ValueEstimatingRunner) else None)
            return actions

        for episode in iter_episodes(task, seeds, act):
            episodes[episode.seed] = episode
            if store:
                store.add(indices[episode.seed], recorder.read_trajectory(episode))
            on_episode()
    return Evaluation.from_episodes([episodes[seed] for seed in seeds], task, config.detector_in_use, store)


def _make_policy(team: Team | PolicyFactory, task: Task, thread_count: int, estimates_values: bool) -> BatchedPolicy:
    if not isinstance(team, Team):
        return team(task.scenario, task.shape[0])
    if estimates_values:
        return ValueEstimatingRunner(team, task, thread_count)
    return TeamRunner(team, task.shape[0], thread_count)
