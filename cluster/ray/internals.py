"""Uses of Ray's private API. Each has a reason and a test, and together they set the upper bound of Ray's version."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock


@contextlib.contextmanager
def patch_private_start() -> Iterator[None]:
    """Within the block, `ray.init` starts a Ray that stays on loopback and queries no cloud metadata address.

    Ray reads the variable that selects loopback only on its first import, which the caller may have done. With the
    dashboard disabled it still starts the dashboard's process, which then only probes those addresses. The autoscaler
    monitor and the log monitor have no work on a private Ray, and each costs about a CPU second to start.
    """
    from ray._private import node, ray_constants

    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),
        mock.patch.object(node.Node, "start_log_monitor"),
    ):
        yield


def reset_authentication() -> None:
    """Make Ray read its authentication mode and token from the environment again.

    It otherwise keeps those of the process's first connection, and every later Ray with another token rejects it.
    """
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def treat_memory_kills_as_actor_deaths() -> Iterator[None]:
    """Within the block, a trial that Ray kills for its node's memory fails alone.

    Tune aborts every trial on any error except an actor's death or exception, and this kill is neither.
    """
    from ray.air.execution._internal import RayActorManager
    from ray.exceptions import RayActorError, RayTaskError

    original_handler = RayActorManager._actor_task_failed

    def handle_failure(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            death = RayActorError(error_msg=str(exception))
            death.cause = exception  # type: ignore[attr-defined]
            exception = death
        original_handler(manager, tracked_actor_task, exception)

    with mock.patch.object(RayActorManager, "_actor_task_failed", handle_failure):
        yield


def list_node_groups() -> list[tuple[dict[str, float], int, int]]:
    """Return the resources and the minimum and maximum count (-1 for no limit) of each autoscaler node group.

    The public API lists only live nodes, and a cluster that scales from zero has none.
    """
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [(dict(group.resources), group.min_count, group.max_count) for group in groups]


def count_local_gpus() -> int:
    """Return the GPU count of a Ray started here. The public API provides it only after Ray has started."""
    from ray._private.accelerators import AMDGPUAcceleratorManager, NvidiaGPUAcceleratorManager

    managers = (NvidiaGPUAcceleratorManager, AMDGPUAcceleratorManager)
    return max(manager.get_current_node_num_accelerators() for manager in managers)
