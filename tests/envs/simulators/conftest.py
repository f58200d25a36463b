import contextlib
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from skysweep.envs.simulator import Status
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.settings_generator import SensorRequirements, write_settings

from .factories import make_sensors


@dataclass
class Server:
    address: str
    process: subprocess.Popen

    @property
    def port(self):
        return int(self.address.split(":")[1])


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts `sim serve` with these settings and options. It runs until the module's tests are done."""
    processes = []

    def start(settings, *options, port=0, stderr=None):
        path = tmp_path_factory.mktemp("serve") / "settings.json"
        path.write_text(settings if isinstance(settings, str) else json.dumps(settings))
        command = [Path(sys.executable).with_name("skysweep"), "sim", "serve", "--settings", path, "--json"]
        processes.append(
            subprocess.Popen([*command, f"--port={port}", *options], stdout=subprocess.PIPE, stderr=stderr)
        )
        return Server(json.loads(processes[-1].stdout.readline())["address"], processes[-1])

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def three_gaps_settings(three_gaps):
    """For three-gaps with a lidar, and with the camera where the embedded one is."""
    requirements = SensorRequirements.of(three_gaps).extend_for(three_gaps, make_sensors(lidar_beams=90))
    return write_settings(requirements, AirSimConfig(clock_speed=100, camera_ahead_m=0), 0)


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda resource: stack.enter_context(contextlib.closing(resource))


@pytest.fixture(scope="session")
def read_until_ready():
    """Reads until no world is busy."""

    def read(simulator):
        deadline = time.monotonic() + 200
        while Status.BUSY in (reading := simulator.read()).status:
            assert time.monotonic() < deadline
        return reading

    return read


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 100
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    return wait
