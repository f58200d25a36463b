"""Agent groups with different sensors and actions on one AirSim instance."""

import numpy as np
import pytest

from skysweep.envs.adapters.external_evaluation import iter_refereed_episodes
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.scene.task_config import TaskConfig
from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.diagnostics import check_server
from skysweep.envs.simulators.airsim.settings_generator import SensorRequirements, write_settings
from skysweep.envs.simulators.airsim.simulator import attach
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.task.batched_env import Task

pytestmark = pytest.mark.slow
GROUPS = {
    "followers": {"count": 2, "sensors": {"lidar": {"beams": 8}, "velocity": {}}, "action": {"kind": "attitude"}},
    "scout": {"sensors": {"depth": {"width": 16, "height": 8}}},
}
SCENARIO = load_scenario("forest").changed(
    {
        "step_s": 0.12,
        "vehicle.physics_step_s": 0.0125,
        "mission": {"kind": "goal", "goals": [[30, -8, 6], [30, 0, 6], [30, 8, 6]]},
    }
    | {"uavs.starts": [[0, -8, 6], [0, 0, 6], [0, 8, 6]], "groups": GROUPS}
)


@pytest.fixture(scope="module")
def server(serve):
    settings = write_settings(SensorRequirements.of(SCENARIO), AirSimConfig(clock_speed=20, camera_ahead_m=0), 0)
    return serve(settings)


def test_each_group_gets_its_own_sensors_and_commands_as_on_embedded(server, closing):
    factories = attach(AirSimConfig(addresses=[server.address])), EmbeddedSimulator
    remote, embedded = (closing(Task(TaskConfig(SCENARIO), 1, simulators=factory)) for factory in factories)
    rng = np.random.default_rng(0)
    for task in (remote, embedded):
        task.begin(0, 0)
        task.step()
    start, frame_count = remote.position.copy(), remote._simulator._events["frames"]
    for _ in range(8):
        actions = {"followers": rng.uniform(0, 0.4, (1, 2, 4)), "scout": rng.uniform(0, 0.8, (1, 1, 4))}
        result, expected = (task.step(actions) for task in (remote, embedded))
        assert remote.position == pytest.approx(embedded.position, abs=0.05) and result.moved.all()
        assert result.observation.keys() == expected.observation.keys()
        for name, values in result.observation.items():
            assert np.isclose(values, expected.observation[name], atol=0.1).mean() >= 0.85, name
    assert (np.linalg.norm(remote.position - start, axis=-1) > 0.2).all()
    assert remote._simulator._events["frames"] - frame_count == 8  # only the scout has a camera


def test_check_and_referee_accept_groups(server):
    results = list(check_server(server.address, SCENARIO, AirSimConfig(), 4))
    assert {result.verdict for result in results} == {"ok"} and "commands" in [result.topic for result in results]
    scenario = SCENARIO.changed({"max_steps": 3})
    with AirSimClient(server.address) as client:
        client.take_control(client.vehicles())
    ((episode, _),) = iter_refereed_episodes(scenario, server.address, AirSimConfig(), [0])
    assert {TaskConfig(scenario).outcomes().names[outcome] for outcome in episode.outcomes} == {"timeout"}
