import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from skysweep.agents.deploy.export import export_team
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.envs.scene.scenario import Scenario, load_scenario
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.settings_generator import SensorRequirements, write_settings

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def lanes():
    """Two UAVs that reach the target by flying straight north."""
    return Scenario.model_validate(
        {
            "bounds": {"north": [-10, 60], "east": [-20, 20], "altitude": [0, 25]},
            "uavs": {"starts": [[0, -1.5, 5], [0, 1.5, 5]]},
            "target": {"centre": [20, 0, 5], "spread": [2, 0, 0]},
        }
    )


@pytest.fixture(scope="session")
def bundles(lanes, tmp_path_factory):
    """Of policies that always head north at 2.5 m/s."""
    team = Team(PpoTrial(scenario=lanes).changed({"network": {"channels": [4, 6, 8], "hidden": [16]}}))
    for policy in team.policies.values():
        policy.mean.load_state_dict({"weight": torch.zeros(3, 16), "bias": torch.tensor([0.5, 0, 0])})
    return list(export_team(team, None, tmp_path_factory.mktemp("bundles")))


STEERING = """
import torch

class Steering(torch.nn.Module):
    # Turns to the goal, edges away from the nearer side, and slows down for what is ahead.
    def __init__(self, network):
        super().__init__()

    def forward(self, depth, goal, velocity):
        left, right = depth[:, 0, 5, 3:8].amax(dim=1), depth[:, 0, 5, 8:13].amax(dim=1)
        forward = goal[:, 0].relu() * (0.6 - left - right).clamp(min=0.15)
        return torch.stack([forward, 4 * (left - right), goal[:, 2], 1.5 * goal[:, 1] + (-goal[:, 0]).relu()], dim=1)
"""


@pytest.fixture(scope="session")
def forest():
    """With a depth image of the size that the hand-set policy and the hand-made readings are written for."""
    return load_scenario("forest").changed({"sensors.depth.width": 16, "sensors.depth.height": 12})


@pytest.fixture(scope="session")
def forest_team(forest, tmp_path_factory):
    """A hand-set policy for `forest`, with a GRU that has a small say."""
    (directory := tmp_path_factory.mktemp("trunk")).joinpath("steering.py").write_text(STEERING)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        network = {"custom": "steering:Steering", "memory": "gru"}
        team = Team(PpoTrial(scenario=forest).changed({"network": network}))
    with torch.no_grad():
        team.policy(0).mean.weight.copy_(torch.eye(4))
        for weights in team.policy(0).memory.parameters():
            weights *= 0.1
    return team


@pytest.fixture(scope="session")
def forest_bundle(forest_team, tmp_path_factory):
    return next(iter(export_team(forest_team, None, tmp_path_factory.mktemp("forest"))))


@pytest.fixture(scope="session")
def onboard_packages(tmp_path_factory):
    """A directory of skysweep and what requirements-onboard.txt brings, and nothing else."""
    directory = tmp_path_factory.mktemp("onboard")
    lines = (ROOT / "requirements-onboard.txt").read_text().splitlines()
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    for requirement in requirements:
        package = metadata.distribution(requirement.name)
        requirements += [
            dependency
            for dependency in map(Requirement, package.requires or [])
            if not dependency.marker or dependency.marker.evaluate()
        ]
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__", *os.listdir(directory)}:
            (directory / top).symlink_to(package.locate_file(top))
    (directory / "skysweep").symlink_to(ROOT)
    return directory


@pytest.fixture
def start():
    processes = []

    def start_process(*command, **options):
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def fly(start, onboard_packages):
    """Starts `skysweep fly` in a Python that has only the onboard packages."""
    command = (sys.executable, "-S", "-m", "skysweep.cluster.cli", "fly", "--json")
    return lambda *arguments: start(*command, *arguments, cwd=onboard_packages, stderr=subprocess.PIPE)


@pytest.fixture
def serve(start, lanes, tmp_path):
    """Starts a free-running `sim serve`, and gives its address and process."""

    def run(*options, scenario=lanes):
        settings = tmp_path / "settings.json"
        settings.write_text(json.dumps(write_settings(SensorRequirements.of(scenario), AirSimConfig(clock_speed=3), 0)))
        server = start(
            Path(sys.executable).with_name("skysweep"), "sim", "serve", "--settings", settings, "--json", *options
        )
        return json.loads(server.stdout.readline())["address"], server

    return run
