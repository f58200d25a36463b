"""The paper's baseline: RLlib's DQN, which learns the maps it trains in rather than how to plan."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from ...rllib.algorithm_runner import AlgorithmRunner
from ...trial import Progress, Summary, Surroundings
from ..config import DqnConfig
from ..maps.grid_world import GridWorld
from ..maps.problem_generator import PlanningProblem, generate_small_map, sample_problem
from ..vin.weights import FORMAT

_MOVES_PER_STEP = 1000
_REPLAY_BYTES = 1 << 30
_MONITOR_EPISODES = 20
_TRAINING, _UNSEEN = range(2)  # random stream ids


class _RllibGridWorld(GridWorld):
    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(_generate_problems(env_config["settings"], _TRAINING, env_config["settings"].maps))


def _generate_problems(config: DqnConfig, stream: int, count: int) -> list[PlanningProblem]:
    rng = np.random.default_rng([config.seed, stream])
    return [sample_problem(generate_small_map(config.size, rng), rng) for _ in range(count)]


def _build_rllib_config(config: DqnConfig) -> DQNConfig:
    """The paper's plain DQN: no duelling, no double estimate, uniform replay."""
    capacity = min(50_000, _REPLAY_BYTES // (4 * config.size**2))
    moves = min(_MOVES_PER_STEP, config.stop.env_steps)
    return (
        DQNConfig()
        .environment(_RllibGridWorld, env_config={"settings": config}, disable_env_checking=True)
        .env_runners(num_env_runners=0, rollout_fragment_length=10 * config.moves_per_update)
        .rl_module(
            model_config=DefaultModelConfig(fcnet_hiddens=[256], fcnet_activation="relu", head_fcnet_hiddens=[256])
        )
        .training(
            lr=config.lr,
            gamma=config.gamma,
            epsilon=config.epsilon,
            train_batch_size_per_learner=config.batch,
            training_intensity=config.batch / config.moves_per_update,
            dueling=False,
            double_q=False,
            target_network_update_freq=200,
            num_steps_sampled_before_learning_starts=moves // 2,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": capacity},
        )
        .reporting(min_sample_timesteps_per_iteration=moves, log_gradients=False)
        .debugging(seed=config.seed, log_sys_usage=False)
    )


class DqnTrainer:
    """A checkpoint holds the network. The replay memory and Adam's moments start afresh after one."""

    def __init__(self, config: DqnConfig, surroundings: Surroundings) -> None:
        torch.set_num_threads(1)
        self._config, self._workdir = config, surroundings.workdir
        self._training = AlgorithmRunner(_build_rllib_config(config), self._workdir)
        self._known = GridWorld(_generate_problems(config, _TRAINING, config.maps))
        self._episodes = 0

    def step(self) -> Progress:
        before = self._training.steps
        sampled = self._training.iterate()["env_runners"]
        moves = self._training.steps - before
        self._episodes += int(sampled.get("num_episodes", 0))
        metrics = {
            "train/success_rate": self._measure_success_rate(self._known, _MONITOR_EPISODES),
            "train/episodes": self._episodes,
        }
        if "episode_return_mean" in sampled:
            metrics["train/return"] = float(sampled["episode_return_mean"])
        return Progress(moves, metrics, self._training.steps >= self._config.stop.env_steps)

    @torch.no_grad()
    def _measure_success_rate(self, world: GridWorld, episodes: int) -> float:
        """Return the greedy policy's success rate. As for the planner, a collision is a failure."""
        module, arrivals = self._training.modules[DEFAULT_MODULE_ID], 0
        for episode in range(episodes):
            image, is_done = world.reset(seed=episode)[0], False
            while not is_done:
                action = module.forward_inference({"obs": torch.from_numpy(image[None])})["actions"]
                image, _, arrived, timed_out, info = world.step(int(action))
                arrivals, is_done = arrivals + arrived, arrived or timed_out or info["collided"]
        return arrivals / episodes

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_model(self._training.modules[DEFAULT_MODULE_ID], str(directory / "dqn.safetensors"))
        FORMAT.write(directory / "dqn.json", {"moves": self._training.steps, "episodes": self._episodes})

    def load(self, directory: Path) -> None:
        saved = FORMAT.read(directory / "dqn.json")
        self._training.close()
        self._training = AlgorithmRunner(_build_rllib_config(self._config), self._workdir, saved["moves"])
        self._episodes = saved["episodes"]
        safetensors.torch.load_model(self._training.modules[DEFAULT_MODULE_ID], directory / "dqn.safetensors")
        self._training.share_weights()

    def finish(self, directory: Path) -> Summary:
        self.save(directory / "model")
        episodes = self._config.episodes
        unseen = GridWorld(_generate_problems(self._config, _UNSEEN, min(episodes, 200)))
        scores = {
            "success_rate": self._measure_success_rate(unseen, episodes),
            "training_maps_success_rate": self._measure_success_rate(self._known, episodes),
        }
        report = scores | {"moves": self._training.steps, "training_episodes": self._episodes}
        metrics = {f"eval/{name}": score for name, score in scores.items()}
        return Summary(metrics, {"success_rate": scores["success_rate"], "evaluation": report})

    def close(self) -> None:
        self._training.close()
