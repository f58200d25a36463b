"""Every trainer on each device that this machine has. Without a GPU, that is the CPU alone."""

from contextlib import closing, nullcontext

import pytest
import torch

from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.cluster.ray.session import ray_session

FLIGHT = {
    "detector": "truth",
    "scenario.max_steps": 8,
    "compute.worlds": 4,
    "evaluation": {"episodes": 4, "detector": "truth", "pictures": False},
}
PPO = FLIGHT | {"ppo": {"batch": 64, "minibatch": 32}, "stop.env_steps": 128}
REPLAY = {"num_steps_sampled_before_learning_starts": 32, "min_sample_timesteps_per_iteration": 64}
CASES = {
    "quick": PPO,
    "paper": PPO,
    "forest": PPO | {"network.memory": "gru", "scenario.action": {"kind": "discrete"}},
    "swarm": PPO | {"scenario.mission.uavs": 4, "network.critic": "team"},
    "forest-sac": FLIGHT | {"rllib": REPLAY},
    "detector": {"px": 64, "data": {"frames": 64, "validation_frames": 16, "test_frames": 32}},
}


@pytest.mark.parametrize("gpus", range(1 + torch.cuda.is_available()))
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_checkpoint_from_the_device_goes_on_there_and_on_a_cpu(case, gpus, tmp_path):
    on_cpu = load_config({"extends": case} | CASES[case]).trial
    on_device, surroundings = on_cpu.changed({"compute.gpus": gpus}), Surroundings(tmp_path)
    with ray_session(1) if on_cpu.kind == "rllib" else nullcontext():
        with closing(on_device.trainer(surroundings)) as trainer:
            trainer.step()
            trainer.save(tmp_path)
            assert not gpus or torch.cuda.memory_allocated()
        for config in [on_cpu, on_device][: 1 + gpus]:
            with closing(config.trainer(surroundings)) as resumed:
                resumed.load(tmp_path)
                assert resumed.step().steps
                assert config.final_metric in resumed.finish(tmp_path / "out").metrics
