"""Recovery from instances that crash or hang."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.rewards import Outcome
from skysweep.envs.simulator import Status
from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.client.rpc import Connection, RpcError
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.instances.process import find_free_port
from skysweep.envs.simulators.airsim.simulator import attach
from skysweep.envs.task.batched_env import Task, TaskConfig

from ..factories import make_sensors

pytestmark = pytest.mark.slow


def find_new_servers(before):
    return [child for child in psutil.Process().children() if child not in before and "serve" in child.cmdline()]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_stopped_instance_loses_only_its_episode_and_restarts(three_gaps, signal_number):
    before, scenario = (
        psutil.Process().children(),
        three_gaps.changed({"max_steps": 100_000, "drift_spread_mps": [0] * 3}),
    )
    task = Task(TaskConfig(scenario), 2, simulators=attach(AirSimConfig(command="serve", timeout_s=5)))
    hover, steps = np.zeros((2, 3, 3)), []

    def step_until(condition):
        while not condition(step := task.step(hover)):
            steps.append(step)
        return step

    try:
        for world in range(2):
            task.begin(world, world)
        step_until(lambda step: step.moved[0].all())
        step_until(lambda step: step.moved[1].all())
        killed, survivor = sorted(find_new_servers(before), key=lambda process: (process.create_time(), process.pid))
        killed.send_signal(signal_number)
        steps.clear()
        assert step_until(lambda step: step.lost.any()).lost.tolist() == [True, False]
        if signal_number == signal.SIGSTOP:
            assert sum(step.moved[1].all() for step in steps) > 10
        step_until(lambda step: step.started[0])
        step_until(lambda step: step.moved[0].all())
        assert all((step.outcome == Outcome.FLYING).all() and not step.finished for step in steps)
        assert has_exited(killed) and not has_exited(survivor)
        assert task.simulator_metrics["restarts"] == task.simulator_metrics["lost_episodes"] == 1
        assert task.simulator_metrics["step_latency_s"] > 0 and task.simulator_metrics["frames_per_s"] > 0
    finally:
        task.close()
    assert psutil.Process().children() == before


def test_episode_moves_to_idle_instance_after_permanent_failure(serve, closing, three_gaps_settings, three_gaps):
    failing, healthy = serve(three_gaps_settings), serve(three_gaps_settings)
    simulators = attach(AirSimConfig(addresses=[failing.address, healthy.address]))
    task = closing(Task(TaskConfig(three_gaps.changed({"max_steps": 2})), 2, simulators=simulators))
    failing.process.kill()
    finished = []
    for world in range(2):
        task.begin(world, world)
    while len(finished) < 2:
        finished += task.step(np.zeros((2, 3, 3))).finished
    assert [episode.seed for episode in finished] == [1, 0]
    assert all((episode.outcomes == Outcome.TIMEOUT).all() for episode in finished)


def test_hung_server_is_detected_by_its_clock_and_reconnected(
    serve, closing, three_gaps_settings, three_gaps, read_until_ready
):
    for _ in range(20):  # the reset must beat a first tick that comes 0.3 s after the start
        server = serve(three_gaps_settings, "--rough")
        try:
            closing(Connection(server.address, 60)).send("reset", [[]])[0].result()
            server.process.kill()
        except RpcError:
            break
    with AirSimClient(server.address) as client:
        assert client.call("ping") and client.call("reset") is None
    simulator = closing(attach(AirSimConfig(addresses=[server.address], timeout_s=3))(three_gaps, 1, make_sensors()))
    simulator.reset(0, layout := draw_layout(three_gaps, 0))
    assert read_until_ready(simulator).status.tolist() == [Status.LOST]
    server.process.kill()
    server.process.wait()
    serve(three_gaps_settings, "--rough", port=server.port)
    simulator.reset(0, layout)
    assert read_until_ready(simulator).status.tolist() == [Status.READY]


def test_failing_command_is_retried_with_back_off_then_reported(tmp_path, closing, three_gaps, read_until_ready):
    (build := tmp_path / "level.sh").write_text(f"#!/bin/sh\ndate +%s.%N >>{tmp_path}/starts\necho no Vulkan\nexit 3\n")
    build.chmod(0o755)
    simulator = closing(attach(AirSimConfig(command=str(build)))(three_gaps, 1, make_sensors()))
    with pytest.raises(SkysweepError, match="code 3 after printing: no Vulkan"):
        for _ in range(3):
            simulator.reset(0, draw_layout(three_gaps, 0))
            assert read_until_ready(simulator).status.tolist() == [Status.LOST]
    assert (np.diff(np.loadtxt(tmp_path / "starts")) >= [0.5, 1]).all()


def test_stopped_child_of_start_script_is_killed_when_owner_dies(tmp_path, wait_until):
    (build := tmp_path / "level.sh").write_text(
        f"#!/bin/sh\ntrap '' TERM\nsleep 600 &\necho $! >{tmp_path}/pid\nwait\n"
    )
    build.chmod(0o755)
    (scratch := tmp_path / "scratch").mkdir()
    script = "from skysweep.envs.simulators.airsim.instances.process import *\n"
    script += f"SimProcess('{build}', lambda port: dict()); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)}
    ) as owner:
        unreal = psutil.Process(int(wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())))
        descendants = psutil.Process(owner.pid).children(recursive=True)
        os.killpg(os.getpgid(unreal.pid), signal.SIGSTOP)
        owner.kill()
    assert unreal in descendants
    wait_until(lambda: all(map(has_exited, descendants)))
    assert list(scratch.iterdir()) == []


def test_unreachable_address_error_names_the_settings():
    with pytest.raises(SkysweepError, match=r"no AirSim answers at .*airsim\.command"):
        attach(AirSimConfig(addresses=[f"127.0.0.1:{find_free_port()}"]))


def test_non_airsim_server_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = Connection(f"127.0.0.1:{listener.getsockname()[1]}", 60)
        with listener.accept()[0] as peer, pytest.raises(SkysweepError, match="does not speak AirSim's protocol"):
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n")
            connection.send("ping", [[]])[0].result()
        connection.close()
