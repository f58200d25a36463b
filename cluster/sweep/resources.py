"""Whether trials fit the cluster at its maximum size, and how many fit concurrently."""

import bisect
import dataclasses
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from ...agents.trial import TrialConfig
from ...core.errors import SkysweepError
from ..config import Experiment
from ..ray.environment import read_cluster_variable
from ..ray.internals import count_local_gpus, list_node_groups
from ..ray.session import count_local_cpus
from ..ray.simulators import get_min_bundles, get_pool_bundles, get_pool_capacity

Resources = dict[str, float]
_MAX_CONCURRENCY = 4096
_MAX_OVERSUBSCRIPTION = 4  # of the machine's CPUs by a private Ray, to fit one trial


@dataclass(frozen=True)
class Node:
    resources: Resources
    count: int = 1
    min_count: int | None = None  # that run even without demand; by default, all


def parse_node_types(text: str) -> list[Node]:
    try:
        return [
            Node(dict(group["resources"]), int(group["max"]), int(group.get("min", 0))) for group in json.loads(text)
        ]
    except KeyError, TypeError, ValueError:
        expected = '[{"max": 8, "resources": {"CPU": 4}}]'
        raise SkysweepError(f"SKYSWEEP_NODE_TYPES: expected JSON such as {expected}, got {text!r:.80}") from None


def list_cluster_nodes() -> list[Node]:
    """Return the nodes that the connected cluster can scale to, or else its live nodes."""
    import ray

    if text := read_cluster_variable("SKYSWEEP_NODE_TYPES"):
        return parse_node_types(text)
    scalable = [
        Node(resources, _MAX_CONCURRENCY if max_count < 0 else max_count, min_count)
        for resources, min_count, max_count in list_node_groups()
    ]
    return scalable or [Node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def get_private_node(experiment: Experiment) -> Node:
    """Return the resources of a private Ray. A trial that requests a few more CPUs than exist runs more slowly."""
    cpu_count, layouts = count_local_cpus(), _list_bundle_sets(experiment)
    pool = get_pool_bundles(experiment.corner_configs, 1)
    required_cpus = max(sum_bundles([*pool, *bundles]).get("CPU", 0) for bundles in layouts)
    offered_cpus = min(max(cpu_count, math.ceil(required_cpus)), cpu_count * _MAX_OVERSUBSCRIPTION)
    node = Node({"CPU": offered_cpus, "GPU": count_local_gpus(), "memory": psutil.virtual_memory().available})
    for bundles in layouts if pool else ():  # a private Ray cannot add nodes for more instances later
        require_fit([*pool, *bundles], [node])
    return node


def get_trial_bundles(experiment: Experiment, config: TrialConfig) -> list[Resources]:
    trainer_bundle, *actor_bundles = config.bundles()
    return [trainer_bundle | experiment.settings.resources, *actor_bundles]


def sum_bundles(bundles: Sequence[Resources]) -> Resources:
    total: Counter[str] = Counter()
    for bundle in bundles:
        total.update(bundle)
    return dict(total)


def format_resources(resources: Resources) -> str:
    shown = {name: amount for name, amount in resources.items() if amount and not name.startswith(("node:", "object"))}
    return ", ".join(f"{amount:g} {name}" for name, amount in shown.items()) or "nothing"


def check_trials(experiment: Experiment, nodes: Sequence[Node], airsim_resource: str | None = None) -> None:
    """Raise `SkysweepError` if some trial could never start on `nodes`. One AirSim instance is enough to start."""
    for bundles in _list_bundle_sets(experiment):
        require_fit([*get_min_bundles(experiment.corner_configs, airsim_resource), *bundles], nodes)
    for config in experiment.corner_configs if experiment.settings.resources.get("GPU") else ():
        if type(config).__module__.startswith("skysweep.") and not config.bundles()[0].get("GPU"):
            hint = "set compute.gpus instead" if hasattr(config, "compute") else "remove it"
            raise SkysweepError(f"sweep.resources.GPU: would reserve a GPU that the trial does not use; {hint}")


def compute_concurrency(experiment: Experiment, nodes: Sequence[Node]) -> int:
    """Return how many trials to run concurrently. Raise `SkysweepError` if some trial could never start."""
    sweep, configs = experiment.settings, experiment.corner_configs
    check_trials(experiment, nodes)
    limits = (_MAX_CONCURRENCY, sweep.max_concurrency, sweep.setting_count * sweep.seeds, get_pool_capacity(configs))
    candidates = [
        (bundles, _exclude_unneeded_gpu_nodes(nodes, [*get_min_bundles(configs), *bundles]))
        for bundles in _list_bundle_sets(experiment)
    ]

    def is_too_many(count: int) -> bool:
        return not any(
            _can_fit([*get_pool_bundles(configs, count), *bundles * count], usable) for bundles, usable in candidates
        )

    return max(1, bisect.bisect_left(range(1, min(filter(None, limits)) + 1), True, key=is_too_many))


def require_fit(bundles: Sequence[Resources], nodes: Sequence[Node]) -> None:
    if not _can_fit(bundles, nodes):
        required = " + ".join(f"{count} x ({text})" for text, count in Counter(map(format_resources, bundles)).items())
        names = sorted({name for bundle in bundles for name in bundle})
        offered = " + ".join(
            f"{node.count} x ({format_resources({name: node.resources.get(name, 0) for name in names})})"
            for node in nodes
        )
        raise SkysweepError(
            f"a trial needs {required}, but the nodes offer at most {offered}; request less or add nodes"
        )


def _list_bundle_sets(experiment: Experiment) -> list[list[Resources]]:
    """Return the distinct resource requests of the experiment's trials."""
    requests = (get_trial_bundles(experiment, config) for config in experiment.corner_configs)
    return list({json.dumps(bundles): bundles for bundles in requests}.values())


def _exclude_unneeded_gpu_nodes(nodes: Sequence[Node], bundles: Sequence[Resources]) -> Sequence[Node]:
    """Ray's autoscaler would start GPU nodes only for their CPUs, so they count only if `bundles` need them."""
    reduced = [
        dataclasses.replace(node, count=node.min_count)
        if node.resources.get("GPU") and node.min_count is not None
        else node
        for node in nodes
    ]
    return reduced if not sum_bundles(bundles).get("GPU") and _can_fit(bundles, reduced) else nodes


def _can_fit(bundles: Sequence[Resources], nodes: Sequence[Node]) -> bool:
    """First-fit packing, starting with the bundles that need rarer resources or more CPUs."""
    capacities = [dict(node.resources) for node in nodes for _ in range(min(node.count, len(bundles)))]
    shapes = Counter(tuple(sorted((name, amount) for name, amount in bundle.items() if amount)) for bundle in bundles)
    for shape, count in sorted(shapes.items(), key=lambda item: (len(item[0]), item[0]), reverse=True):
        for capacity in capacities:
            placed_count = min([count, *(int(capacity.get(name, 0) / amount + 1e-6) for name, amount in shape)])
            capacity.update({name: capacity.get(name, 0) - placed_count * amount for name, amount in shape})
            count -= placed_count
        if count:
            return False
    return True
