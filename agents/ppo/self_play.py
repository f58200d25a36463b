"""Self-play: pools of past weights, and the samplers in which the present weights play them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...envs.task.episode_statistics import SUCCESS, EpisodeMeans
from ..config.ppo import FfPpoConfig
from ..config.self_play import exclude_group
from ..evaluation.rollouts import evaluate
from ..policies.team import Team
from ..seeding import SeedNamespace, make_episode_seeds
from ..trial import Surroundings
from .sampler import Fragment, Sampler, SampleRequest
from .samplers import Pending, SamplingThread

type _SampleFunction = Callable[[Sampler, SampleRequest], Fragment]
_MIN_PRIORITY = 0.02  # so that a beaten opponent is still checked now and then


class OpponentPool:
    """The past weights of every trained group, and how often each group's present weights beat each snapshot."""

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}  # by group, (snapshots, policies, parameters)
        self.win_rates: dict[str, Tensor] = {}  # by the group that plays, (snapshots,)

    def __len__(self) -> int:
        return max(map(len, self.weights.values()), default=0)

    def add_snapshot(self, weights: Mapping[str, Tensor]) -> None:
        for name, present in weights.items():
            self.weights[name] = torch.cat([self.weights.get(name, torch.empty(0)), present.cpu()[None]])
            self.win_rates[name] = torch.cat([self.win_rates.get(name, torch.empty(0)), torch.zeros(1)])

    def choose_snapshot(self, group: str, rng: np.random.Generator) -> int:
        """Prioritised fictitious self-play: a snapshot is chosen by the square of the group's loss rate against it."""
        priorities = np.square(1 - self.win_rates[group].double().numpy()) + _MIN_PRIORITY
        return int(rng.choice(len(priorities), p=priorities / priorities.sum()))

    def get_tensors(self) -> dict[str, Tensor]:
        return {f"{kind}/{name}": tensor for kind, by_name in vars(self).items() for name, tensor in by_name.items()}

    def set_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        self.weights, self.win_rates = {}, {}
        for key, tensor in tensors.items():
            kind, name = key.split("/")
            getattr(self, kind)[name] = tensor.clone()


@dataclass
class _Match:
    """One group's present weights against one snapshot of the others, until their win rate is known."""

    snapshot: int
    episodes: EpisodeMeans = field(default_factory=EpisodeMeans)


class SelfPlaySamplers:
    """The first sampler plays the present weights against each other. Each trained group has one more for its pool,
    and one for the other groups' scripts."""

    def __init__(self, config: FfPpoConfig, surroundings: Surroundings) -> None:
        assert config.self_play
        self._config, self._snapshot_count, self.pool = config, config.self_play.snapshots, OpponentPool()
        self._trained = [group.name for group in config.policy_groups if group.is_trained]
        plans: list[tuple[FfPpoConfig, _SampleFunction]] = [(config, Sampler.sample)]
        for player, scripts in config.self_play.list_matchups(self._trained):
            if scripts:
                plans.append((config.get_scripted_config(scripts), partial(_play_scripts, scripts)))
            else:
                plans.append((config, partial(self._play_pool, player)))
        self._env_counts = [len(part) for part in np.array_split(range(config.worlds), len(plans))]
        self._sample_functions = [function for _, function in plans]
        self._samplers = [
            Sampler(match_config, surroundings, index, self._env_counts[index], config.cpus_to_sample)
            for index, (match_config, _) in enumerate(plans)
        ]
        self._thread = SamplingThread(self._samplers, config.overlaps)
        self._matches: dict[str, _Match] = {}

    def start(self, request: SampleRequest) -> Pending:
        if len(self.pool) <= request.steps_so_far * self._snapshot_count / self._config.stop.env_steps:
            self.pool.add_snapshot({name: request.weights[name] for name in self._trained})
        return self._thread.start(partial(self._sample_all, request))

    def restore_pool(self, tensors: Mapping[str, Tensor]) -> None:
        self.pool.set_tensors(tensors)
        self._matches.clear()

    def get_metrics(self) -> dict[str, float]:
        return {
            f"train/group/{name}/pool_success_rate": rates.mean().item() for name, rates in self.pool.win_rates.items()
        }

    def close(self) -> None:
        self._thread.close()

    def _sample_all(self, request: SampleRequest) -> list[Fragment]:
        return [
            sample(sampler, replace(request, env_steps=-(-request.env_steps * count // self._config.worlds)))
            for sample, sampler, count in zip(self._sample_functions, self._samplers, self._env_counts, strict=True)
        ]

    def _play_pool(self, player: str, sampler: Sampler, request: SampleRequest) -> Fragment:
        if player not in self._matches:
            rng = np.random.default_rng([self._config.seed, request.steps_so_far, self._trained.index(player)])
            self._matches[player] = _Match(self.pool.choose_snapshot(player, rng))
        match = self._matches[player]
        past = {name: weights[match.snapshot] for name, weights in self.pool.weights.items() if name != player}
        fragment = sampler.sample(replace(request, weights=request.weights | past))
        match.episodes.add(fragment.episode_sums)
        if means := match.episodes.compute_means():
            group_index = list(self._config.scenario.groups).index(player)
            self.pool.win_rates[player][match.snapshot] = means[SUCCESS][1 + group_index]
            del self._matches[player]
        return replace(fragment, rollouts={player: fragment.rollouts[player]}, episode_sums={})


def _play_scripts(scripts: Mapping[str, str], sampler: Sampler, request: SampleRequest) -> Fragment:
    weights = {name: values for name, values in request.weights.items() if name not in scripts}
    return replace(sampler.sample(replace(request, weights=weights)), episode_sums={})


def measure_against_references(
    team: Team[FfPpoConfig], surroundings: Surroundings, namespace: SeedNamespace, episode_count: int
) -> dict[str, float]:
    """Return each trained group's success rate against the others' scripts or first weights, and their mean."""
    config, rates = team.config, {}
    assert config.self_play
    for player in (group.name for group in team.groups if group.is_trained):
        match = Team(config.get_scripted_config(exclude_group(config.self_play.references, player)))
        match.copy_weights_from(team, [group.name for group in team.groups if group.name == player or group.frozen_run])
        seeds = make_episode_seeds(namespace, config.seed, episode_count)
        scores = evaluate(match, match.config.get_evaluation_config(), surroundings, seeds).scores
        rates[f"group/{player}/reference_success_rate"] = scores[f"group/{player}/success_rate"]
    return rates | {"reference_success_rate": float(np.mean(list(rates.values())))}
