"""Stores the episodes of an RLlib replay buffer as tensors. RLlib's own buffer state is a pickle."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from safetensors.numpy import load_file, save_file

_SINGLE_AGENT = "agent"
_INDEX = "index"  # a row for each episode of an agent: the episode's number, its length and whether it terminated


def save_episodes(episodes: Iterable[Any], path: Path) -> None:
    """Write a tensor `<agent>/<column>` for each agent and column, with all episodes concatenated."""
    columns: dict[str, list[Any]] = {}
    for number, episode in enumerate(episodes):
        is_team = isinstance(episode, MultiAgentEpisode)
        for agent, steps in (episode.agent_episodes if is_team else {_SINGLE_AGENT: episode}).items():
            for name, values in _extract_columns(steps, number).items() if len(steps) else ():
                columns.setdefault(f"{agent}/{name}", []).append(values)
    save_file({name: np.concatenate(arrays) for name, arrays in columns.items()}, path)


def load_episodes(path: Path, map_to_policy: Callable[..., str]) -> Iterator[Any]:
    """Yield the episodes in their original order. One that was still running is marked as truncated."""
    by_agent: dict[str, dict[str, Any]] = {}
    for key, values in load_file(path).items():
        agent, _, name = key.partition("/")
        by_agent.setdefault(agent, {})[name] = values
    by_number: dict[int, dict[str, SingleAgentEpisode]] = {}
    for agent, columns in sorted(by_agent.items()):
        for number, episode in _split_episodes(columns):
            by_number.setdefault(number, {})[agent] = episode
    for _, episodes in sorted(by_number.items()):
        yield episodes[_SINGLE_AGENT] if _SINGLE_AGENT in episodes else _combine_agents(episodes, map_to_policy)


def _extract_columns(episode: SingleAgentEpisode, number: int) -> dict[str, Any]:
    steps = slice(None)
    return {
        _INDEX: np.array([[number, len(episode), episode.is_terminated]]),
        "observations": np.asarray(episode.get_observations(steps)),
        "actions": np.asarray(episode.get_actions(steps)),
        "rewards": np.asarray(episode.get_rewards(steps)),
    }


def _split_episodes(columns: dict[str, Any]) -> Iterator[tuple[int, SingleAgentEpisode]]:
    index = columns[_INDEX].tolist()
    starts = itertools.accumulate((length for _, length, _ in index), initial=0)
    for row, ((number, length, is_terminated), start) in enumerate(zip(index, starts, strict=False)):
        steps = range(start, start + length)
        episode = SingleAgentEpisode(
            observations=list(columns["observations"][start + row : start + row + length + 1]),
            actions=list(columns["actions"][steps]),
            rewards=list(columns["rewards"][steps]),
            terminated=bool(is_terminated),
            truncated=not is_terminated,
            len_lookback_buffer=0,
        )
        yield number, episode.to_numpy()


def _combine_agents(episodes: dict[str, SingleAgentEpisode], map_to_policy: Callable[..., str]) -> MultiAgentEpisode:
    """Every agent acts from the first step until its own end."""
    step_count = max(map(len, episodes.values()))

    def gather_steps(getter: Any, extra_count: int = 0) -> list[Any]:
        return [
            {agent: getter(episode, step) for agent, episode in episodes.items() if step < len(episode) + extra_count}
            for step in range(step_count + extra_count)
        ]

    terminated = {agent: episode.is_terminated for agent, episode in episodes.items()}
    is_terminated = all(terminated.values())
    return MultiAgentEpisode(
        observations=gather_steps(SingleAgentEpisode.get_observations, 1),
        actions=gather_steps(SingleAgentEpisode.get_actions),
        rewards=gather_steps(SingleAgentEpisode.get_rewards),
        terminateds=terminated | {"__all__": is_terminated},
        truncateds={agent: not value for agent, value in terminated.items()} | {"__all__": not is_terminated},
        agent_module_ids={agent: map_to_policy(agent) for agent in episodes},
        len_lookback_buffer=0,
    ).to_numpy()
