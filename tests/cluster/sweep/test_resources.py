from types import SimpleNamespace

import psutil
import pytest

from skysweep.cluster.config import load_config
from skysweep.cluster.sweep.resources import Node, compute_concurrency, parse_node_types
from skysweep.core.errors import SkysweepError

SCALED_UP = '[{"max": 1, "resources": {"CPU": 0}}, {"max": 3, "resources": {"CPU": 4}}]'


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], 12), (["compute.threads=3"], 3), (["compute.env_runners=5"], 2), (["sweep.concurrency=2"], 2)],
)
def test_concurrency_fills_the_scaled_up_cluster(overrides, expected):
    assert compute_concurrency(load_config("sweep-asha", overrides), parse_node_types(SCALED_UP)) == expected


@pytest.mark.parametrize("override", ["compute.threads=5", "compute.gpus=1", "sweep.space.compute.env_runners=[0,12]"])
def test_trial_that_can_never_fit_is_rejected(override):
    with pytest.raises(SkysweepError, match="a trial needs"):
        compute_concurrency(load_config("sweep-asha", [override]), parse_node_types(SCALED_UP))


def test_env_runners_are_not_packed_onto_the_gpu_node():
    experiment = load_config("sweep-asha", ["compute.gpus=0.5", "compute.env_runners=2"])
    assert compute_concurrency(experiment, [Node({"CPU": 2, "GPU": 1}), Node({"CPU": 2}, 8)]) == 2


def test_cpu_trials_do_not_count_on_gpu_nodes():
    cpu, gpu = Node({"CPU": 4}, 2, min_count=0), Node({"CPU": 8, "GPU": 1}, 4, min_count=0)

    def get_concurrency(nodes, *overrides):
        return compute_concurrency(load_config("smoke", ["sweep.seeds=40", *overrides]), nodes)

    assert get_concurrency([cpu, gpu]) == 8
    assert get_concurrency([cpu, gpu], "compute.gpus=0.5") == 8 and get_concurrency([cpu, gpu], "compute.gpus=1") == 4
    assert get_concurrency([cpu, Node(gpu.resources, 4, min_count=1)]) == 16  # one is paid for anyway
    assert get_concurrency([cpu, Node(gpu.resources, 4)]) == 40
    assert get_concurrency([cpu, gpu], "compute.threads=8") == 4  # nothing else holds it


def test_unused_gpu_reservation_is_rejected():
    nodes = [Node({"CPU": 8, "GPU": 1})]
    with pytest.raises(SkysweepError, match=r"set compute\.gpus"):
        compute_concurrency(load_config("smoke", ["sweep.resources={GPU: 0.5}"]), nodes)
    assert compute_concurrency(load_config("smoke", ["sweep.resources={GPU: 0.5}", "compute.gpus=0.25"]), nodes) == 2


def test_trial_starts_when_only_some_instances_fit():
    experiment = load_config("airsim-sweep", ["airsim.resources={airsim: 1}"])
    assert [compute_concurrency(experiment, [Node({"CPU": 4, "airsim": count})]) for count in (1, 4, 8)] == [1, 1, 2]
    with pytest.raises(SkysweepError, match="a trial needs"):
        compute_concurrency(experiment, [Node({"CPU": 4})])


def test_simulator_pool_is_limited_by_available_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2e9))

    def get_concurrency(instances):
        overrides = ["airsim.command=serve", f"airsim.instances={instances}"]
        return compute_concurrency(load_config("airsim-sweep", overrides), [Node({"CPU": 4})])

    assert (get_concurrency(2), get_concurrency(8)) == (2, 1)
    with pytest.raises(SkysweepError, match=r"airsim\.instances: 1024 .* has 2\.0 GB free"):
        get_concurrency(1024)
