"""An RLlib trial on a mission: its metrics, its checkpoints and its final team."""

import math
import shutil
import time
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray.rllib.utils.metrics import LEARNER_RESULTS
from safetensors.torch import load_file, save_file

from ...core.formats import Format
from ...envs.task.batched_env import StepResult, Task
from ...envs.task.episode_statistics import MAX_UAV_CURVES, EpisodeMeans
from ..config.rllib import RllibConfig
from ..evaluation import final_evaluation
from ..evaluation.episode_metrics import add_prefix
from ..policies.initial_team import make_initial_team
from ..policies.rllib.algorithm_config import get_module_ids, make_algorithm_config
from ..ppo.training_metrics import EpisodeMetrics
from ..seeding import SeedNamespace
from ..trial import Progress, Summary, Surroundings
from .algorithm_runner import AlgorithmRunner, Tensors, require_ray
from .env_adapters import set_environment

_FORMAT, _STATE_FILE, _REPLAY_FILE, _COUNTS_FILE = Format(1), "learner.safetensors", "replay.safetensors", "counts.json"
_COUNTER_PREFIXES = ("num_", "module_train_batch", "weights_seq_no", "last_target", "diff_num")


class RllibTrainer:
    """Builds the algorithm at the first step after each `load`, because building freezes its settings."""

    def __init__(self, config: RllibConfig, surroundings: Surroundings) -> None:
        require_ray()
        torch.set_num_threads(config.compute.threads)
        self._config, self._context, self._module_ids = config, surroundings, get_module_ids(config)
        self._team = make_initial_team(config, surroundings)  # `finish` gives it the trained weights
        self._runner: AlgorithmRunner | None = None
        self._state: Tensors | None = None  # while there is no runner, as is the file at `_replay_path`
        self._replay_path = surroundings.workdir / f"{id(self)}-{_REPLAY_FILE}"
        self._steps, self._uav_steps, self._seconds = 0, 0, 0.0
        self._episodes, self._episode_metrics = EpisodeMeans(), EpisodeMetrics(config.get_task_config())
        self._task: Task | None = None

    def step(self) -> Progress:
        runner, steps, uav_steps, start_time = self._get_runner(), self._steps, self._uav_steps, time.perf_counter()
        result = runner.iterate()
        seconds = time.perf_counter() - start_time
        self._steps, self._seconds = runner.steps, self._seconds + seconds
        metrics = {"perf/uav_steps_per_s": (self._uav_steps - uav_steps) / seconds}
        metrics |= self._extract_losses(result.get(LEARNER_RESULTS, {})) | self._compute_episode_metrics()
        return Progress(self._steps - steps, metrics, self._steps >= self._config.stop.env_steps)

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        save_file(self._state or self._get_runner().get_state(), directory / _STATE_FILE)
        if self._runner:
            self._runner.save_replay_buffer(directory / _REPLAY_FILE)
        elif self._replay_path.exists():
            shutil.copyfile(self._replay_path, directory / _REPLAY_FILE)
        counts = {"team_steps": self._steps, "uav_steps": self._uav_steps, "seconds": self._seconds}
        _FORMAT.write(directory / _COUNTS_FILE, counts)

    def load(self, directory: Path) -> None:
        self.close()
        counts = _FORMAT.read(directory / _COUNTS_FILE)
        self._steps, self._uav_steps, self._seconds = counts["team_steps"], counts["uav_steps"], counts["seconds"]
        self._state = {name: tensor.clone() for name, tensor in load_file(directory / _STATE_FILE).items()}
        if (directory / _REPLAY_FILE).exists():
            shutil.copyfile(directory / _REPLAY_FILE, self._replay_path)
        self._episodes = EpisodeMeans()

    def set_steps(self, steps: int) -> None:
        self._steps = steps

    def finish(self, directory: Path) -> Summary:
        self._state = state = self._state or self._get_runner().get_state()
        self._close_runner()  # evaluation needs its simulators
        for name, module_id in self._module_ids.items():
            module = self._team.policies[name].module
            module.load_state_dict({key: state[f"{module_id}.{key}"] for key in module.state_dict()})
        final_evaluation.save_model(self._team, self._context, directory)
        rate = self._uav_steps / self._seconds if self._seconds else math.nan
        report: dict[str, Any] = {"env_steps": self._steps, "uav_steps_per_s": rate, "evaluation": None}
        if not self._config.evaluation.episodes:
            return Summary({}, report)
        result = final_evaluation.evaluate_model(self._team, self._context, directory)
        return Summary(result.metrics, report | {"evaluation": result.report})

    def close(self) -> None:
        self._close_runner()
        self._replay_path.unlink(missing_ok=True)

    def _close_runner(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None

    def _get_runner(self) -> AlgorithmRunner:
        """The seed depends on the step count, so that a restored trial does not repeat its episodes."""
        if self._runner is None:
            config, context = self._config, self._context
            seed = int(np.random.default_rng((SeedNamespace.TRAINING, config.seed, self._steps)).integers(2**30))
            settings = make_algorithm_config(config).debugging(seed=seed)
            set_environment(settings, self._team, context, self._record_step)
            replay_path = self._replay_path if self._replay_path.exists() else None
            self._runner = AlgorithmRunner(settings, context.workdir, self._steps, replay_path)
            self._replay_path.unlink(missing_ok=True)
            if self._state:
                self._runner.set_state(self._state)
            elif config.start_from:
                self._copy_actors(self._runner)
            self._state = None
        return self._runner

    def _copy_actors(self, runner: AlgorithmRunner) -> None:
        """A team holds only actors, so critics keep their initial weights."""
        for name, module_id in self._module_ids.items():
            module = runner.modules[module_id]
            module.load_state_dict(self._team.policies[name].module.state_dict(), strict=False)
            for network, target in getattr(module, "get_target_network_pairs", list)():
                target.load_state_dict(network.state_dict())
        runner.share_weights()

    def _record_step(self, task: Task, step: StepResult) -> None:
        if step.moved.any():
            self._context.alive()
        self._uav_steps += sum(
            int(step.moved[:, group.agents].sum()) for group in self._team.groups if group.is_trained
        )
        self._task = task

    def _compute_episode_metrics(self) -> dict[str, float]:
        if (task := self._task) is None:
            return {}
        metrics = add_prefix("sim", task.simulator_metrics)
        self._episodes.add(task.pop_episode_sums())
        if means := self._episodes.compute_means():
            metrics |= self._episode_metrics.label_means(means, task.weighted_reward_names)
        return metrics

    def _extract_losses(self, results: dict[str, Any]) -> dict[str, float]:
        """Return them under RLlib's names, or none if there are more than `MAX_UAV_CURVES` policies."""
        return {
            f"uav/{name}/{key}": float(value)
            for name, module_id in (self._module_ids.items() if len(self._module_ids) <= MAX_UAV_CURVES else ())
            for key, value in results.get(module_id, {}).items()
            if isinstance(value, Real) and math.isfinite(value) and not key.startswith(_COUNTER_PREFIXES)
        }
