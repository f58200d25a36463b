"""The pool on a real Ray, with `sim serve` as its instances."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import ray

from skysweep.agents.trials import PpoTrial
from skysweep.cluster.ray.session import ray_session
from skysweep.cluster.ray.simulators import get_pool_bundles, get_pool_capacity, open_simulator_pool
from skysweep.cluster.ray.simulators.lease import open_pool
from skysweep.cluster.ray.simulators.pool_plan import plan_pool
from skysweep.core.errors import SkysweepError
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulator import Sensors

from .pool_client import HoverRunner


def make_airsim_config(**section):
    return PpoTrial().changed({"simulator": "airsim", "airsim": section})


def wait_until(condition):
    deadline = time.monotonic() + 500
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return found


def find_descendants(root, word):
    found = []
    for process in psutil.Process(root).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if word in process.cmdline():
                found.append(process)
    return found


def get_listening_ports(process):
    with contextlib.suppress(psutil.Error):
        return {item.laddr.port for item in process.net_connections("tcp") if item.status == psutil.CONN_LISTEN}
    return set()


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_no_pool_without_airsim():
    assert get_pool_bundles([PpoTrial()], 4) == []
    with open_simulator_pool([PpoTrial()], 4) as factory:
        assert factory is None


def test_each_instance_requests_its_resources(monkeypatch):
    share = {"CPU": 2, "GPU": 0.25}
    assert (
        get_pool_bundles([PpoTrial(), make_airsim_config(command="serve", instances=3, resources=share)], 2)
        == [share] * 6
    )
    monkeypatch.setenv("SKYSWEEP_AIRSIM_RESOURCE", "airsim")
    assert get_pool_bundles([make_airsim_config(instances=2)], 1) == [{"airsim": 1}] * 2
    assert get_pool_capacity([make_airsim_config(instances=2)]) is None


def test_ardupilot_worlds_request_their_resources_and_share_no_pool_with_airsim():
    config = PpoTrial().changed({"simulator": "ardupilot", "ardupilot": {"worlds": 3, "resources": {"sitl": 1}}})
    assert get_pool_bundles([config], 2) == [{"sitl": 1}] * 6
    with pytest.raises(SkysweepError, match=r"simulator: expected one of \['airsim', 'ardupilot'\]"):
        get_pool_bundles([config, make_airsim_config()], 1)


def test_given_addresses_limit_the_trials_at_once():
    assert get_pool_capacity([make_airsim_config(addresses="a,b,c,d,e", instances=2)]) == 2


def test_trials_must_agree_on_the_pool():
    with pytest.raises(SkysweepError, match=r"airsim\.clock_speed: differs between trials"):
        get_pool_bundles([make_airsim_config(clock_speed=1), make_airsim_config(clock_speed=2)], 1)


@pytest.mark.parametrize(
    ("resources", "actors"), [({}, 2), ({"CPU": 0.25}, 32), ({"CPU": 2}, 128), ({"CPU": 0.25, "GPU": 0.25}, 128)]
)
def test_instances_share_actors_where_their_resources_allow(monkeypatch, resources, actors):
    monkeypatch.setattr("skysweep.cluster.ray.simulators.base_plan.count_local_cpus", lambda: 2)
    assert (
        plan_pool([make_airsim_config(command="serve", instances=128, resources=resources)], 1).instances_per_actor
        == 128 / actors
    )


@pytest.mark.slow
def test_instances_follow_the_leases_and_leave_room_for_learners():
    @ray.remote(num_cpus=1)
    class Learner:
        def open_lease(self, simulators):
            self.simulator = simulators(load_scenario("three-gaps"), 1, Sensors())
            return os.getpid()

        def wait_for_instance(self):
            while not self.simulator.read().metrics["instances"]:
                self.simulator.reset(0, draw_layout(load_scenario("three-gaps"), 0))

    def step_until(condition, *runners):
        while not condition():
            for runner in runners:
                runner.step_worlds()

    def count_instances(*runners):
        return [runner.metrics.get("instances") for runner in runners]

    plan = plan_pool([make_airsim_config(command="serve", instances=3, resources={"CPU": 1})], 2)
    with ray_session(2), open_pool(replace(plan, idle_timeout_s=3, preemption_delay_s=1)) as simulators:
        with pytest.raises(SkysweepError, match=r"raise airsim\.instances"):
            simulators(load_scenario("three-gaps"), 7, Sensors())
        learner, other = Learner.remote(), Learner.remote()
        ray.get(other.__ray_ready__.remote())
        pid = ray.get(learner.open_lease.remote(simulators))
        holding = learner.wait_for_instance.remote()
        assert wait_until(simulators.describe_shortage) == "waiting for a node with 1 CPU for AirSim"
        ray.kill(other)
        ray.get(holding)
        (server,) = find_descendants(os.getpid(), "serve")

        # One that stands idle is taken over. The learner's death ends its lease, and frees a CPU for a second.
        first = HoverRunner(3, simulators)
        step_until(lambda: first.readings.max() > 2, first)
        assert count_instances(first) == [1]
        os.kill(pid, signal.SIGKILL)
        step_until(lambda: (first.readings > 2).sum() == 2, first)
        assert not has_exited(server) and first.metrics["lost_episodes"] == 0

        second = HoverRunner(2, simulators)
        step_until(lambda: count_instances(first, second) == [1, 1] and second.readings.max() > 2, first, second)
        assert first.metrics["restarts"] == 0 and simulators.describe_shortage() is None
        second.close()
        step_until(lambda: count_instances(first) == [2] and (first.readings > 2).sum() == 2, first)

        server.parent().kill()
        step_until(lambda: first.metrics["restarts"] and count_instances(first) == [2], first)
        assert first.metrics["restarts"] == 1 and wait_until(lambda: has_exited(server))

        first.close()
        assert ray.get(ray.remote(num_cpus=2)(lambda: "placed").remote()) == "placed"
        wait_until(lambda: not find_descendants(os.getpid(), "serve"))


@pytest.mark.slow
def test_two_trial_sweep_over_eight_instances_survives_kills_and_freezes(tmp_path):
    tiny = "stop.env_steps=450 ppo.batch=150 ppo.epochs=1 evaluation.episodes=4 evaluation.pictures=false"
    true_boxes = "detector=truth evaluation.detector=truth airsim.command=serve airsim.timeout_s=5"
    command = [Path(sys.executable).with_name("skysweep"), "sweep", "airsim-sweep", "--json"]
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"SKYSWEEP_HOME": str(tmp_path), "TMPDIR": str(scratch)}
    seen, ports = set(), set()

    def track_servers():
        servers = find_descendants(sweep.pid, "serve") if sweep.poll() is None else []
        seen.update(servers, find_descendants(sweep.pid, "airsim-watchdog") if servers else ())
        ports.update(*map(get_listening_ports, servers))
        return servers

    def find_connected_servers():
        assert sweep.poll() is None
        with contextlib.suppress(psutil.Error):
            return [server for server in track_servers() if len(server.net_connections("tcp")) > 1]

    with subprocess.Popen(
        [*command, *tiny.split(), *true_boxes.split()], env=environment, stdout=subprocess.PIPE
    ) as sweep:
        try:
            servers = wait_until(lambda: len(found := find_connected_servers() or []) >= 4 and found)
            wait_until(lambda: len(track_servers()) == 8)
            servers[0].kill()
            servers[1].suspend()
            servers[-1].parent().kill()
            wait_until(lambda: not track_servers() and sweep.poll() is not None)
        finally:
            sweep.terminate()
        result = json.loads(sweep.stdout.read())

    assert [trial["state"] for trial in result["trials"]] == ["finished"] * 2
    wait_until(lambda: all(map(has_exited, seen)))
    assert not list(scratch.glob("skysweep-airsim-*"))
    listening = [item for item in psutil.net_connections("tcp") if item.status == psutil.CONN_LISTEN]
    assert len(ports) >= 8 and not [item for item in listening if item.laddr.port in ports and item.pid is None]

    from mlflow import MlflowClient

    store = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    logged = [store.get_run(trial["run_id"]).data.metrics for trial in result["trials"]]
    assert sum(metrics["sim/restarts"] for metrics in logged) >= 1
    assert all(metrics["sim/step_latency_s"] > 0 and metrics["sim/frames_per_s"] > 0 for metrics in logged)
