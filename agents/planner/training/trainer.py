"""Training the network from shortest-path labels. One step is an epoch."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from ...optimizer_state import get_named_moments, load_moments
from ...trial import Progress, Summary, Surroundings
from ..config import PlannerConfig
from ..maps.grid_distances import find_best_moves
from ..maps.problem_generator import generate_small_map, sample_problem
from ..vin.networks import ValueIterationNetwork
from ..vin.weights import FORMAT
from .final_evaluation import evaluate

_MAPS, _ORDER = 0, 2  # random stream ids
_PREFIX = "local."  # of the network's tensors in a checkpoint


class PlannerTrainer:
    def __init__(self, config: PlannerConfig, surroundings: Surroundings) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(config.seed)
        self._config, self._surroundings, self._epoch = config, surroundings, 0
        self._network = ValueIterationNetwork(config.network)
        self._optimiser = torch.optim.Adam(self._network.parameters(), betas=(0.9, 0.99))

        data, rng = config.data, np.random.default_rng([config.seed, _MAPS])
        problems = [
            sample_problem(generate_small_map(data.size, rng, rng.random() < data.wall_share), rng)
            for _ in range(data.maps)
        ]
        self._blocked = torch.from_numpy(np.stack([problem.blocked for problem in problems]))
        self._distance = torch.from_numpy(np.stack([problem.distance for problem in problems], dtype=np.float32))
        self._best = torch.from_numpy(
            np.stack([find_best_moves(item.blocked, item.distance) for item in problems], axis=1)
        )

    def step(self) -> Progress:
        config, settings = self._config, self._config.optimiser
        rng = np.random.default_rng([config.seed, _ORDER, self._epoch])
        samples_per_map = self._best.any(0).sum().item() / config.data.maps
        maps_per_update = max(1, round(settings.batch / samples_per_map))
        batches = torch.from_numpy(rng.permutation(config.data.maps)).split(maps_per_update)
        scores = []
        for index, batch in enumerate(batches):
            self._surroundings.alive()
            done = min((self._epoch + index / len(batches)) / config.stop.epochs, 1)
            ramp = min(done / settings.ramp_share, 1) if settings.ramp_share else 1
            move_loss, value_error, accuracy = self._compute_losses(
                batch, max(2, round(ramp * config.network.iterations))
            )
            lr = settings.lr * (1 - (1 - settings.lr_end_share) * done)
            self._update(move_loss + settings.value_weight * value_error, lr)
            scores.append([score.item() for score in (move_loss, value_error, accuracy)])
        self._epoch += 1
        names = ("train/move_loss", "train/value_error", "train/move_accuracy")
        metrics = dict(zip(names, np.mean(scores, axis=0).tolist(), strict=True))
        return Progress(1, metrics, self._epoch >= config.stop.epochs)

    def _compute_losses(self, batch: Tensor, iterations: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return move loss, value loss and accuracy over the cells within `iterations` of the goal."""
        distance = self._distance[batch]
        scores, values = self._network(self._blocked[batch], distance == 0, iterations)
        near = distance <= iterations
        labelled = near & (distance > 0)
        scores, best = scores[:, labelled], self._best[:, batch][:, labelled]
        move_loss = (scores.logsumexp(0) - scores.masked_fill(~best, -torch.inf).logsumexp(0)).mean()
        accuracy = best.gather(0, scores.argmax(0, keepdim=True)).float().mean()
        # Value that reaches a farther cell has leaked through a wall.
        leak = (values + iterations).relu()
        error = torch.where(near, values + distance.clamp(max=iterations), leak)[~self._blocked[batch]]
        return move_loss, functional.smooth_l1_loss(error, torch.zeros_like(error)), accuracy

    def _update(self, loss: Tensor, lr: float) -> None:
        if not loss.isfinite():
            raise FloatingPointError(f"the loss is {loss.item()} in epoch {self._epoch + 1}; lower optimiser.lr")
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.param_groups[0]["lr"] = lr
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        self._optimiser.step()

    def save(self, directory: Path) -> None:
        tensors = self._network.state_dict(prefix=_PREFIX) | get_named_moments(self._optimiser, "adam")
        safetensors.torch.save_file(tensors, directory / "state.safetensors")
        FORMAT.write(directory / "state.json", {"epoch": self._epoch})

    def load(self, directory: Path) -> None:
        self._epoch = FORMAT.read(directory / "state.json")["epoch"]
        tensors = safetensors.torch.load_file(directory / "state.safetensors")
        self._network.load_state_dict({name: tensors[_PREFIX + name] for name in self._network.state_dict()})
        load_moments(self._optimiser, "adam", tensors)

    def finish(self, directory: Path) -> Summary:
        weights = self._network.weights()
        weights.save(directory / "model")
        self._surroundings.keep_model()
        return evaluate(weights, self._config, directory, self._surroundings.alive)

    def close(self) -> None:
        pass
