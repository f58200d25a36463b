"""A PPO trial: the loop of sampling and updating, its metrics and its checkpoints."""

import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors.torch import load_file, save_file

from ...envs.task.episode_statistics import EpisodeMeans
from ..config.ppo import FfPpoConfig
from ..evaluation import final_evaluation
from ..evaluation.episode_metrics import add_prefix
from ..networks.cpu_kernels import set_thread_count
from ..policies.initial_team import make_initial_team
from ..policies.team import Team, Weights
from ..seeding import SeedNamespace
from ..trial import Progress, Summary, Surroundings
from .buffer import join_rollouts
from .device_checks import check_device
from .learner import BATCH_STEPS, ENV_STEPS, PpoLearner, make_batch
from .sampler import Fragment, SampleRequest
from .samplers import LocalSampler, Pending, RaySamplers
from .self_play import SelfPlaySamplers, measure_against_references
from .training_metrics import EpisodeMetrics, label_learner_metrics, label_simulator_metrics

_CANDIDATE_SPACING = 0.05  # as a fraction of the run
_OPTIMISERS, _CANDIDATES, _COUNTS = "optimisers.safetensors", "candidates.safetensors", "counts.json"
_EPISODE_SUMS, _OPPONENTS = "episodes.safetensors", "opponents.safetensors"
_MEASUREMENTS = 10  # against self-play's fixed opponents, in a run


class PpoTrainer:
    def __init__(self, config: FfPpoConfig, surroundings: Surroundings) -> None:
        self._config, self._surroundings = config, surroundings
        set_thread_count(config.cpus_to_learn)
        self._team = make_initial_team(config, surroundings)
        self._samplers: Any
        if config.compute.learners > 1:
            from .learner_group import RemoteLearners

            self._learner, self._samplers = PpoLearner(self._team, "cpu"), RemoteLearners(config, surroundings)
        else:
            check_device(config)
            sampler_class = SelfPlaySamplers if config.self_play else RaySamplers if config.runners else LocalSampler
            self._learner, self._samplers = PpoLearner(self._team), sampler_class(config, surroundings)
        self._policy_names = {group.name: group.distinct_policy_names for group in self._team.groups}
        self._pending: tuple[SampleRequest, Pending] | None = None
        self._is_sampling_open = True
        self._steps, self._level = 0, 0
        self._episodes, self._episode_metrics = EpisodeMeans(), EpisodeMetrics(config.get_task_config())
        self._candidates: dict[int, Weights] = {}  # by team steps
        self._timed_uav_steps, self._timed_s, self._latest_rate = 0, 0.0, math.nan
        self._last_end: float | None = None

    def step(self) -> Progress:
        config, steps_before, start_time = self._config, self._steps, time.perf_counter()
        request, wait = self._pending or self._start_sampling()
        fragments = wait()
        sampled_time = time.perf_counter()
        self._steps += sum(fragment.env_steps for fragment in fragments)
        metrics = self._record_episodes(fragments) | label_simulator_metrics(fragments)
        self._advance_curriculum(metrics)
        is_done = self._steps >= config.stop.env_steps
        self._pending = self._start_sampling() if config.overlaps and not is_done else None
        losses = self._update_policies(fragments, {ENV_STEPS: steps_before, BATCH_STEPS: request.env_steps})
        metrics |= label_learner_metrics(losses, self._policy_names)
        self._record_rate(sum(fragment.uav_steps for fragment in fragments), start_time)
        self._store_if_candidate(steps_before)
        if config.self_play:
            metrics |= self._samplers.get_metrics()
            metrics |= self._measure_if_due(steps_before, config.self_play.reference_episodes)
        metrics["perf/uav_steps_per_s"] = self._latest_rate
        metrics["perf/sample_s"] = max(fragment.duration_s for fragment in fragments)
        metrics["perf/learn_s"] = time.perf_counter() - sampled_time
        return Progress(self._steps - steps_before, metrics, is_done)

    def save(self, directory: Path) -> None:
        self._team.set_weights(self._get_weights())
        self._team.save(directory)
        save_file(self._learner.get_optimiser_tensors(), directory / _OPTIMISERS)
        candidates = {f"{at}/{key}": value for at, kept in self._candidates.items() for key, value in kept.items()}
        save_file(candidates, directory / _CANDIDATES)
        safetensors.numpy.save_file(self._episodes.sums, directory / _EPISODE_SUMS)
        if self._config.self_play:
            save_file(self._samplers.pool.get_tensors(), directory / _OPPONENTS)
        counts = {"team_steps": self._steps, "uav_steps": self._timed_uav_steps, "seconds": self._timed_s}
        (directory / _COUNTS).write_text(json.dumps(counts | {"curriculum_level": self._level}))

    def load(self, directory: Path) -> None:
        if self._pending:
            self._pending[1]()  # collected by the weights that are about to be replaced
        stored, self._pending = Team.load(directory), None
        self._team.set_weights(stored.weights())
        self._learner.load_team(self._team)
        has_same_kl = stored.config.ppo.kl_weight == self._config.ppo.kl_weight
        self._learner.set_optimiser_tensors(load_file(directory / _OPTIMISERS), has_same_kl)
        self._candidates = {}
        for name, value in load_file(directory / _CANDIDATES).items():
            steps, key = name.split("/")
            self._candidates.setdefault(int(steps), {})[key] = value.clone()
        counts = json.loads((directory / _COUNTS).read_bytes())
        self._steps, self._timed_uav_steps, self._timed_s = counts["team_steps"], counts["uav_steps"], counts["seconds"]
        self._level, self._last_end = counts.get("curriculum_level", 0), None
        if self._config.self_play and (directory / _OPPONENTS).is_file():
            self._samplers.restore_pool(load_file(directory / _OPPONENTS))
        has_sums = (directory / _EPISODE_SUMS).is_file()  # formats 1 and 2 have none
        self._episodes = EpisodeMeans(safetensors.numpy.load_file(directory / _EPISODE_SUMS) if has_sums else None)
        self._advance_curriculum({})

    def set_steps(self, steps: int) -> None:
        if steps != self._steps:
            self._steps, self._candidates = steps, {}
            self._advance_curriculum({})

    def finish(self, directory: Path) -> Summary:
        self.close()
        team = Team(self._config)
        team.set_weights(self._get_weights())
        final_evaluation.save_model(team, self._surroundings, directory)
        kept_at = final_evaluation.select_checkpoint(
            team, self._candidates | {self._steps: team.weights()}, self._surroundings
        )
        if kept_at != self._steps:
            final_evaluation.save_model(team, self._surroundings, directory)
        rate = self._timed_uav_steps / self._timed_s if self._timed_s else self._latest_rate
        report: dict[str, Any] = {"env_steps": self._steps, "uav_steps_per_s": rate, "kept_env_steps": kept_at}
        if not self._config.evaluation.episodes:
            return Summary({}, report | {"evaluation": None})
        result = final_evaluation.evaluate_model(team, self._surroundings, directory)
        metrics = dict(result.metrics)
        if self._config.self_play:
            episode_count = self._config.evaluation.episodes
            rates = measure_against_references(team, self._surroundings, SeedNamespace.EVALUATION, episode_count)
            metrics |= add_prefix("eval", rates)
        return Summary(metrics, report | {"evaluation": result.report})

    def close(self) -> None:
        if self._is_sampling_open:
            self._is_sampling_open = False
            self._samplers.close()

    def _update_policies(self, fragments: list[Fragment], timesteps: dict[str, int]) -> Any:
        if self._config.compute.learners > 1:
            return self._samplers.update(self._learner, timesteps)
        set_thread_count(self._config.cpus_to_learn)
        rollouts = {
            name: join_rollouts([part.rollouts[name] for part in fragments if name in part.rollouts])
            for name in self._learner.stacks
        }
        return self._learner.update(
            make_batch(rollouts, sum(part.env_steps for part in fragments)), timesteps=timesteps
        )

    def _measure_if_due(self, steps_before: int, episode_count: int) -> dict[str, float]:
        total = self._config.stop.env_steps
        if steps_before * _MEASUREMENTS // total == self._steps * _MEASUREMENTS // total:
            return {}
        self._team.set_weights(self._get_weights())
        rates = measure_against_references(self._team, self._surroundings, SeedNamespace.SELECTION, episode_count)
        return add_prefix("train", rates)

    def _get_weights(self) -> Weights:
        return self._team.weights() | self._learner.get_weights_by_policy()

    def _start_sampling(self) -> tuple[SampleRequest, Pending]:
        weights = {name: stack.weights.detach().clone() for name, stack in self._learner.stacks.items()}
        weights |= {group.name: self._team.stack_weights(group) for group in self._team.groups if group.frozen_run}
        env_steps = max(1, min(self._config.batch, self._config.stop.env_steps - self._steps))
        request = SampleRequest(weights, env_steps, self._steps, self._level)
        return request, self._samplers.start(request)

    def _record_rate(self, uav_steps: int, start_time: float) -> None:
        now = time.perf_counter()
        if self._last_end:  # the first iteration includes start-up
            self._timed_uav_steps += uav_steps
            self._timed_s += now - self._last_end
        self._latest_rate, self._last_end = uav_steps / (now - (self._last_end or start_time)), now

    def _record_episodes(self, fragments: list[Fragment]) -> dict[str, float]:
        sums: dict[str, Any] = {}
        for fragment in fragments:
            sums |= {name: sums.get(name, 0) + values for name, values in fragment.episode_sums.items()}
        self._episodes.add(sums)
        means = self._episodes.compute_means()
        return self._episode_metrics.label_means(means, fragments[0].weighted_reward_names) if means else {}

    def _advance_curriculum(self, metrics: dict[str, float]) -> None:
        """Choose the level of the next rollout, and add the level of the last one to `metrics`."""
        if not (curriculum := self._config.curriculum):
            return
        metrics["train/curriculum_level"] = level = self._level
        if curriculum.by == "steps":
            level = curriculum.get_scheduled_level(self._steps / self._config.stop.env_steps)
        elif metrics.get("train/success_rate", 0) >= curriculum.success_rate:
            level += 1
        if (level := min(level, curriculum.levels - 1)) != self._level:
            self._level, self._episodes = level, EpisodeMeans()

    def _store_if_candidate(self, steps_before: int) -> None:
        count, total, steps = self._config.evaluation.candidates - 1, self._config.stop.env_steps, self._steps
        thresholds = total * (1 - _CANDIDATE_SPACING * np.arange(1, count + 1))
        if steps < total and ((steps_before < thresholds) & (thresholds <= steps)).any():
            self._candidates[steps] = self._get_weights()
            self._candidates = dict(sorted(self._candidates.items())[-count:])
