"""What a trial checks of its GPU before it trains."""

import torch

from ...core.arrays import Backend
from ...core.errors import SkysweepError
from ...envs.layouts.layout import draw_layout
from ...envs.simulators.embedded.device_check import KernelCase, check_device_kernels
from ..config.ppo import FfPpoConfig

_RESERVED_BYTES = 1 << 30  # the CUDA context, kernels and library workspaces
_COPIES = 4  # of the observations: prepared as float32 in the rollout, and again in a minibatch's activations


def check_device(config: FfPpoConfig) -> None:
    if not config.compute.gpus:
        return
    if not torch.cuda.is_available():
        raise SkysweepError(f"compute.gpus: expected 0, since torch finds no GPU here, got {config.compute.gpus:g}")
    check_memory(config, torch.cuda.get_device_properties().total_memory)
    torch.cuda.set_per_process_memory_fraction(config.compute.gpus)
    if config.simulator_device == "cuda":
        task_config = config.for_training().get_task_config()
        scenario, layouts = task_config.scenario, [draw_layout(task_config.scenario, seed) for seed in range(4)]
        vehicles = [group.scenario.vehicle for group in scenario.agent_groups for _ in range(group.count)]
        check_device_kernels(Backend("cuda"), KernelCase(scenario, layouts, task_config.sensors(), vehicles))


def check_memory(config: FfPpoConfig, device_bytes: int) -> None:
    """Refuse a trial whose estimated memory exceeds its fraction of a GPU, and name a size that fits."""
    available = device_bytes * config.compute.gpus - _RESERVED_BYTES
    rollout_bytes = config.batch * config.step_bytes * _COPIES
    layout = draw_layout(config.scenario, 0)
    env_bytes = config.worlds * (4 * layout.solids.nbytes + 4096 * len(layout.starts))
    if (required := (rollout_bytes + env_bytes) / config.compute.learners) > available:
        scale = max(available, 0) / required
        raise SkysweepError(
            f"compute.gpus: {config.compute.gpus:g} of this GPU leaves {max(available, 0) / 1e9:.1f} GB, but the trial "
            f"needs about {required / 1e9:.1f} GB; raise it, or set compute.worlds={int(config.worlds * scale)} "
            f"ppo.batch={int(config.batch * scale)}"
        )
