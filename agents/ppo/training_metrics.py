"""Training's metrics, under the names that dashboards rely on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import FloatArray, to_numpy
from ...envs.scene.task_config import TaskConfig
from ...envs.task.episode_statistics import ENDED, FIGURE, MAX_UAV_CURVES, OUTCOMES, REWARDS, SUCCESS, UAVS
from .sampler import Fragment


class EpisodeMetrics:
    def __init__(self, config: TaskConfig) -> None:
        self._outcomes, self._reward_names = config.outcomes(), list(config.get_rewards())
        self._uav_names, self._group_names = config.scenario.uav_names, list(config.scenario.groups)

    def label_means(self, means: Mapping[str, FloatArray], weighted_reward_names: Sequence[str]) -> dict[str, float]:
        """Returns and reward terms are summed over the team; an outcome is a fraction of all the UAVs' flights."""
        metrics = {"success_rate": means[SUCCESS][0], "return": means[REWARDS].sum(), "episode_steps": means[ENDED][0]}
        for name, code in sorted(self._outcomes.codes.items(), key=lambda item: item[1]):
            metrics[f"outcome/{name}"] = means[OUTCOMES][code] / means[OUTCOMES][1:].sum()
        terms = dict(zip(weighted_reward_names, means[REWARDS], strict=True))
        metrics |= {f"reward/{name}": terms.get(name, 0) for name in self._reward_names}
        metrics |= {f"group/{name}/success_rate": means[SUCCESS][i] for i, name in enumerate(self._group_names, 1)}
        for name, (total, count) in ((name, means[name]) for name in means if name.startswith(FIGURE)):
            if count > 0:
                metrics[f"mission/{name.removeprefix(FIGURE)}"] = total / count
        labelled = {f"train/{name}": float(value) for name, value in metrics.items()}
        if UAVS in means:
            for key, row in zip(("success_rate", "return", "episode_steps"), means[UAVS].reshape(3, -1), strict=True):
                labelled |= {
                    f"uav/{name}/{key}": float(value) for name, value in zip(self._uav_names, row, strict=True)
                }
        return labelled


def label_learner_metrics(
    metrics: Mapping[str, Mapping[str, Tensor]], policy_names: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """Both arguments are by group. A large group's policies are logged as one mean."""
    labelled: dict[str, float] = {}
    for group, tensors in metrics.items():
        names, table = policy_names[group], to_numpy(torch.stack(list(tensors.values())))
        for name, column in zip(names, table.T, strict=True):
            if not math.isfinite(loss := float(column.sum())):
                raise FloatingPointError(f"the loss of {name} is {loss}; try a lower ppo.lr")
        if len(names) > MAX_UAV_CURVES:
            names, table = ["mean" if len(metrics) == 1 else group], np.mean(table, axis=1, keepdims=True)
        for key, row in zip(tensors, table.tolist(), strict=True):
            labelled |= {f"uav/{name}/{key}": value for name, value in zip(names, row, strict=True)}
    return labelled


def label_simulator_metrics(fragments: Sequence[Fragment]) -> dict[str, float]:
    metrics = {"train/layout_reuse": sum(fragment.layout_reuse for fragment in fragments) / len(fragments)}
    for fragment in fragments:
        for name, value in fragment.simulator_metrics.items():
            weight = 1 / len(fragments) if name.endswith("latency_s") else 1
            metrics[f"sim/{name}"] = metrics.get(f"sim/{name}", 0) + value * weight
    return metrics
