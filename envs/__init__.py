"""Scenarios, missions, the batched environment, simulators and maps."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adapters.single_env import GymEnv, ParallelEnv
    from .adapters.vector import BatchedEnv


def parallel_env(*args: Any, **options: Any) -> ParallelEnv:
    """The task as a PettingZoo environment: `parallel_env("three-gaps")`."""
    from .adapters.single_env import ParallelEnv

    return ParallelEnv(*args, **options)


def gym_env(*args: Any, **options: Any) -> GymEnv:
    """One UAV's task as a Gymnasium environment: `gym_env("three-gaps", uav=0)`."""
    from .adapters.single_env import GymEnv

    return GymEnv(*args, **options)


def vector_env(*args: Any, **options: Any) -> BatchedEnv:
    """Many environments of one UAV's task as a Gymnasium `VectorEnv`: `vector_env("forest", 256)`."""
    from .adapters.vector import BatchedEnv

    return BatchedEnv(*args, **options)
