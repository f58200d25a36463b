"""An RLlib learner with one module for each trained group, which updates each policy on its own rows alone."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from torch import Tensor

from ...core.arrays import to_numpy
from ...envs.adapters.spaces import make_observation_space, make_space
from ..config.ppo import FfPpoConfig
from ..networks.stacked import PolicyStack
from ..policies.rllib import private_api  # noqa: F401 (quietens RLlib)
from ..policies.team import Team, Weights
from ..seeding import SeedNamespace
from .adam import FlatAdam
from .buffer import VALID, Columns
from .cuda_graph import CudaGraphRunner
from .distributions import restore_distribution
from .gae import compute_advantages
from .loss import compute_outputs, compute_ppo_loss
from .minibatches import iter_minibatches
from .off_policy_correction import compute_importance_weights, evaluate_rollout
from .precision import get_training_dtype

ENV_STEPS, BATCH_STEPS = "env_steps", "batch_steps"  # keys of `timesteps`: team steps so far, and asked of this batch
type LearnerState = dict[str, list[Any]]  # by group: the weights and the optimiser's state, as arrays
_PER_POLICY = (0, 2, 3)  # the axes of a rollout's column that one policy's rows span


class GroupModule(TorchRLModule):
    stack: PolicyStack
    log_std: Tensor  # the scheduled part

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {"outputs": compute_outputs(self.stack, batch, self.log_std)}


class PpoLearner(TorchLearner):
    """Each policy has its own advantage normalisation, gradient clipping, KL coefficient and Adam moments.

    RLlib's own minibatch loop sizes every policy's minibatches by the longest batch, which would let one UAV's data
    change another's update, so `update` has its own.
    """

    def __init__(self, team: Team[FfPpoConfig], device: str | None = None) -> None:
        """It trains a copy of the team's weights."""
        self.settings, self._torch_device = team.config, device or team.config.device
        self._groups = {group.name: group for group in team.groups if group.is_trained}
        # Once glibc has freed a block this large it keeps smaller ones, and minibatches stop faulting in new pages.
        np.empty(30 << 20, np.uint8)
        self.stacks: dict[str, PolicyStack] = {}
        specs = {}
        for name, group in self._groups.items():
            policies = [copy.deepcopy(team.policies[policy]) for policy in group.distinct_policy_names]
            for policy in policies:
                policy.set_compute_dtype(get_training_dtype(self.settings))
            self.stacks[name] = PolicyStack(policies, self._torch_device)
            spaces = make_observation_space(group.config.input_specs), make_space(group.config.scenario.action.spec())
            specs[name] = RLModuleSpec(GroupModule, *spaces, model_config={})
        module: Any = MultiRLModuleSpec(rl_module_specs=specs).build()
        for name, stack in self.stacks.items():
            module[name].stack, module[name].log_std = stack, stack.weights.new_zeros(())
        config = AlgorithmConfig().learners(add_default_connectors_to_learner_pipeline=False)
        super().__init__(config=config.multi_agent(policies=set(specs)), module=module)
        self._optimisers: dict[str, FlatAdam] = {}
        self.build()
        kl_weight = self.settings.ppo.kl_weight
        self._kl_weights = {
            name: stack.weights.new_full((len(stack),), kl_weight) for name, stack in self.stacks.items()
        }
        self._position_weights = {name: group.config.position_weight for name, group in self._groups.items()}
        self._terms: dict[str, Tensor] = {}  # of the latest minibatch
        self._generator = None if self._torch_device == "meta" else torch.Generator(self._torch_device)
        generators = [self._generator] if self._generator else []
        self._graphs = {name: CudaGraphRunner[dict[str, Tensor]](generators) for name in self.stacks}

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self._optimisers[module_id] = FlatAdam(self.stacks[module_id].weights)

    def update(self, batch: Any = None, *, timesteps: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        """Train on each group's rollout. Return each group's metrics, as tensors with a value for each policy."""
        return {
            name: self._update_group(name, dict(columns.items()), timesteps[ENV_STEPS], timesteps[BATCH_STEPS])
            for name, columns in batch.policy_batches.items()
        }

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        ppo, position_weight = self.settings.ppo, self._position_weights[module_id]
        kl_weights = self._kl_weights[module_id] if ppo.kl_weight else None
        loss, self._terms = compute_ppo_loss(batch, fwd_out["outputs"], ppo, kl_weights, position_weight)
        return loss

    def compute_gradients(self, loss_per_module: Any, **kwargs: Any) -> Any:
        return {name: self.stacks[name].compute_gradients(loss) for name, loss in loss_per_module.items()}

    def postprocess_gradients(self, gradients_dict: Any) -> Any:
        if max_norm := self.settings.ppo.grad_clip:
            for gradients in gradients_dict.values():
                norms = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
                gradients.div_(norms.div_(max_norm).clamp_(min=1))
        return gradients_dict

    def apply_gradients(self, gradients_dict: Any) -> None:
        for name, gradients in gradients_dict.items():
            self._optimisers[name].step(gradients)

    def _update_group(self, name: str, columns: Columns, env_steps: int, batch_steps: int) -> dict[str, Tensor]:
        settings, group, stack = self.settings, self._groups[name], self.stacks[name]
        module: Any = self.module[name]
        module.log_std.fill_(settings.get_log_std(env_steps))
        self._optimisers[name].learning_rate.fill_(settings.get_learning_rate(env_steps))
        if self._generator:
            seeds = np.random.SeedSequence([SeedNamespace.MINIBATCHES, settings.seed, env_steps])
            self._generator.manual_seed(int(seeds.generate_state(1)[0]))
        # The count follows from the config alone, since the number of valid rows depends on the other UAVs too.
        minibatch_count = max(1, round(batch_steps * group.count / len(stack) / settings.ppo.minibatch))
        run_epochs = partial(self._run_epochs, name, columns, minibatch_count)
        # A user's network may wait for the device, and the learners' sums do, so neither can be captured.
        if not columns[VALID].is_cuda or group.config.network.custom or settings.compute.learners > 1:
            return run_epochs()
        storage = [(column.data_ptr(), column.shape) for column in columns.values()]
        return self._graphs[name].run(run_epochs, (minibatch_count, *storage))

    def _run_epochs(self, name: str, columns: Columns, minibatch_count: int) -> dict[str, Tensor]:
        settings, ppo, stack = self.settings, self.settings.ppo, self.stacks[name]
        module: Any = self.module[name]
        length = min(ppo.sequence, len(columns[VALID]) - 1) if stack.network.memory else 1
        columns, explained_variance = self._add_targets(stack, columns, length, module.log_std)
        means = []
        for minibatch in iter_minibatches(columns, length, minibatch_count, ppo.epochs, self._generator):
            outputs = module.forward_train(minibatch)
            loss = self.compute_loss_for_module(module_id=name, config=self.config, batch=minibatch, fwd_out=outputs)
            gradients = self.compute_gradients({name: loss})
            if settings.compute.learners > 1:
                gradients = {name: self._average_gradients(gradients[name], minibatch["weights"])}
            self.apply_gradients(self.postprocess_gradients(gradients))
            with torch.no_grad():
                terms = torch.stack([*self._terms.values(), torch.ones_like(minibatch["weights"])])
                means.append((terms * minibatch["weights"]).sum(dim=2))
        *sums, used_count = self.sum_over_learners(torch.stack(means).sum(dim=0))
        metrics = {key: values / used_count.clamp(min=1) for key, values in zip(self._terms, sums, strict=True)}
        learning_rate = self._optimisers[name].learning_rate.repeat(len(stack))
        self._terms = {}  # their autograd graph is tied to this CUDA stream, and a capture uses another
        metrics |= {"explained_variance": explained_variance, "lr": learning_rate}
        if ppo.kl_weight:
            kl, target = metrics["kl"], ppo.kl_target
            self._kl_weights[name] *= torch.where(kl > 2 * target, 1.5, torch.where(kl < target / 2, 0.5, 1.0))
            metrics["kl_weight"] = self._kl_weights[name].clone()
        return metrics

    def _add_targets(
        self, stack: PolicyStack, columns: Columns, length: int, log_std: Tensor
    ) -> tuple[Columns, Tensor]:
        """Return the columns that the loss reads, and the fraction of variance that each policy's critic explains."""
        columns = {name: column.to(self._torch_device) for name, column in columns.items()}
        ppo, valid = self.settings.ppo, columns[VALID]
        log_probs = restore_distribution(stack, columns["distribution"]).compute_log_prob(columns["actions"])
        importance: Tensor | float = 1.0
        if self.settings.overlaps:
            columns |= evaluate_rollout(stack, columns, length, log_std)
            behaviour_log_probs = log_probs
            log_probs = restore_distribution(stack, columns["distribution"]).compute_log_prob(columns["actions"])
            importance = compute_importance_weights(log_probs, behaviour_log_probs)
        advantages = compute_advantages(columns, ppo.gamma, ppo.gae_lambda)
        targets = advantages + columns["values"]
        (mean, variance), (_, target_variance) = (
            self._compute_moments(values, valid) for values in (advantages, targets)
        )
        unused = {"rewards", "bootstraps", "values"} | (set() if ppo.kl_weight else {"distribution"})
        kept = {name: column for name, column in columns.items() if name not in unused}
        scaled = (advantages - mean) / variance.sqrt().clamp(min=1e-4) * importance
        explained_variance = (1 - variance / target_variance.clamp(min=1e-12)).clamp(min=-1).flatten()
        return kept | {"log_probs": log_probs, "advantages": scaled, "value_targets": targets}, explained_variance

    def sum_over_learners(self, tensor: Tensor) -> Tensor:
        """Return the sum of `tensor` over the trial's learners, which is the tensor itself for one."""
        return tensor

    def _average_gradients(self, gradients: Tensor, weights: Tensor) -> Tensor:
        """Weigh each learner's mean gradient by its number of valid rows."""
        counts = (weights > 0).sum(dim=1, keepdim=True)
        sums = self.sum_over_learners(torch.cat([gradients * counts, counts], dim=1))
        return sums[:, :-1] / sums[:, -1:].clamp(min=1)

    def _compute_moments(self, values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return each policy's mean and unbiased variance over its valid rows."""
        count, total = self.sum_over_learners(torch.stack([valid, values * valid]).sum(dim=(1, 3, 4), keepdim=True))
        mean = total / count.clamp(min=1)
        squares = self.sum_over_learners(((values - mean).square() * valid).sum(dim=_PER_POLICY, keepdim=True))
        return mean, squares / (count - 1).clamp(min=1)

    def get_training_state(self) -> LearnerState:
        return {name: [to_numpy(tensor) for tensor in self._get_state_tensors(name)] for name in self.stacks}

    def set_training_state(self, state: LearnerState) -> None:
        for name, arrays in state.items():
            for tensor, array in zip(self._get_state_tensors(name), arrays, strict=True):
                tensor.copy_(torch.tensor(array))

    def _get_state_tensors(self, name: str) -> list[Tensor]:
        optimiser = self._optimisers[name]
        return [self.stacks[name].weights, self._kl_weights[name], optimiser.step_count, *optimiser.moments.values()]

    def get_weights_by_policy(self) -> Weights:
        return {
            f"{name}.{key}": value.detach().to("cpu", copy=True)
            for group, stack in self.stacks.items()
            for name, policy in zip(self._groups[group].distinct_policy_names, stack.policies, strict=True)
            for key, value in policy.state_dict().items()
        }

    def load_team(self, team: Team[FfPpoConfig]) -> None:
        for group, stack in self.stacks.items():
            for name, policy in zip(self._groups[group].distinct_policy_names, stack.policies, strict=True):
                policy.load_state_dict(team.policies[name].state_dict())

    def get_optimiser_tensors(self) -> dict[str, Tensor]:
        """Return Adam's state as `<policy>/<parameter's index>/<moment>`, and `<policy>/kl_weight`."""
        tensors = {}
        for group, stack in self.stacks.items():
            optimiser = self._optimisers[group]
            for row, name in enumerate(self._groups[group].distinct_policy_names):
                tensors[f"{name}/kl_weight"] = self._kl_weights[group][row]
                for moment, flat in optimiser.moments.items():
                    for index, values in enumerate(stack.split_by_parameter(flat[row])):
                        tensors[f"{name}/{index}/{moment}"] = values
                        tensors[f"{name}/{index}/step"] = optimiser.step_count
        return {key: value.to("cpu", copy=True) for key, value in tensors.items()}

    def set_optimiser_tensors(self, tensors: Mapping[str, Tensor], keeps_kl_weight: bool) -> None:
        for group, stack in self.stacks.items():
            optimiser = self._optimisers[group]
            for tensor in (optimiser.step_count, *optimiser.moments.values()):
                tensor.zero_()
            for row, name in enumerate(self._groups[group].distinct_policy_names):
                if keeps_kl_weight:
                    self._kl_weights[group][row] = tensors[f"{name}/kl_weight"]
                for moment, flat in optimiser.moments.items():
                    for index, values in enumerate(stack.split_by_parameter(flat[row])):
                        if (key := f"{name}/{index}/{moment}") in tensors:
                            values.copy_(tensors[key])
                            optimiser.step_count.clamp_(min=float(tensors[f"{name}/{index}/step"]))


def make_batch(rollouts: Mapping[str, Columns], env_steps: int) -> MultiAgentBatch:
    return MultiAgentBatch({name: SampleBatch(columns) for name, columns in rollouts.items()}, env_steps)
