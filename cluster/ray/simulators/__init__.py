"""AirSim or ArduCopter instances on Ray actors, which a sweep's trials share. Importing this does not import Ray."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ....agents.trial import TrialSettings
from .pool_plan import plan_pool

if TYPE_CHECKING:
    from .lease import PooledSimulators


def get_pool_bundles(configs: Sequence[TrialSettings], concurrent: int) -> list[dict[str, float]]:
    """Return the Ray resources of each instance that the pool holds while `concurrent` trials run."""
    plan = plan_pool(configs, concurrent)
    return [dict(plan.resources) for _ in range(plan.size)] if plan and plan.resources else []


def get_min_bundles(configs: Sequence[TrialSettings], resource: str | None = None) -> list[dict[str, float]]:
    """Return the minimum Ray resources for a trial to start, which are those of one actor."""
    plan = plan_pool(configs, 1, resource)
    return [plan.get_bundle(plan.instances_per_actor)] if plan and plan.resources else []


def get_pool_capacity(configs: Sequence[TrialSettings]) -> int | None:
    """Return the maximum number of concurrent trials that the addresses or this machine's memory allow."""
    plan = plan_pool(configs, 1)
    return plan.compute_max_trials() if plan else None


@contextmanager
def open_simulator_pool(configs: Sequence[TrialSettings], concurrent: int) -> Iterator[PooledSimulators | None]:
    """Yield a `SimulatorFactory` for shared instances, or None if no config pools any. Needs a Ray session."""
    plan = plan_pool(configs, concurrent)
    if plan is None:
        yield None
        return
    from .lease import open_pool

    with open_pool(plan) as factory:
        yield factory
