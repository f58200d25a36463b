"""Stock RLlib on the `throughput` settings: a MultiAgentEnv, the default runner and connectors, and Conv2d.

Arguments: env runners, learner threads, and `kernel` to give it our convolution kernel.
Prints UAV steps per second.
"""

import json
import sys
import tempfile
import time

from skysweep.cluster.config import load_config
from skysweep.cluster.ray.session import ray_session
from skysweep.envs import parallel_env

ITERATIONS = 2


def main(runners: int, threads: int, uses_kernel: bool) -> None:
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.distribution.torch.torch_distribution import TorchDiagGaussian
    from ray.rllib.core.rl_module.apis import ValueFunctionAPI
    from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.core.rl_module.torch import TorchRLModule
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env
    from ray.tune.trainable import trainable

    from skysweep.agents.networks.policy import Policy

    ours = load_config("throughput").trial
    network, ppo, names = ours.network, ours.ppo, ours.policy_names
    specs, action = ours.input_specs, ours.scenario.action.spec()

    class Module(TorchRLModule, ValueFunctionAPI):
        def setup(self):
            self.policy, self.action_dist_cls = Policy(network, specs, action), TorchDiagGaussian
            if not uses_kernel:
                self.policy.trunk.image.forward = self.policy.trunk.image.run_conv2d

        def _forward(self, batch, **kwargs):
            return {"action_dist_inputs": self._forward_train(batch)["action_dist_inputs"]}

        def _forward_train(self, batch, **kwargs):
            inputs = self.policy.prepare(batch["obs"])
            mean, features, _ = self.policy(inputs)
            value = self.policy.compute_values(inputs, features, None)
            return {
                "action_dist_inputs": torch.cat([mean, self.policy.log_std.expand_as(mean)], 1),
                "embeddings": value,
            }

        def compute_values(self, batch, embeddings=None):
            return self._forward_train(batch)["embeddings"] if embeddings is None else embeddings

    register_env("mission", lambda _: ParallelPettingZooEnv(parallel_env()))
    config = (
        PPOConfig()
        .environment("mission")
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=ours.worlds // max(runners, 1))
        .multi_agent(policies=set(names), policy_mapping_fn=lambda uav, *_, **__: uav)
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={name: RLModuleSpec(Module) for name in names}))
        .training(gamma=ppo.gamma, lambda_=ppo.gae_lambda, lr=ppo.lr, clip_param=ppo.clip, grad_clip=ppo.grad_clip)
        .training(train_batch_size_per_learner=ppo.batch, minibatch_size=ppo.minibatch, num_epochs=ppo.epochs)
    )
    with tempfile.TemporaryDirectory() as trainable.DEFAULT_STORAGE_PATH:
        algorithm = config.build_algo()
        torch.set_num_threads(threads)
        before, began = _count_uav_steps(algorithm.train()), time.perf_counter()
        results = [algorithm.train() for _ in range(ITERATIONS)]
        print(json.dumps({"uav_steps_per_s": (_count_uav_steps(results[-1]) - before) / (time.perf_counter() - began)}))
        algorithm.stop()


def _count_uav_steps(result: dict) -> float:
    return float(sum(result["env_runners"]["num_agent_steps_sampled_lifetime"].values()))


if __name__ == "__main__":
    with ray_session():
        main(*map(int, sys.argv[1:3]), uses_kernel="kernel" in sys.argv[3:])
