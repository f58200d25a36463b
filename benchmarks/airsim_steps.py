"""Team steps per second through AirSim's protocol, against `sim serve` with 50 ms for each rendered frame.

Ours against plain loops over the official client, which .ci/tools installs; then 16 Ray actors against one.
Three UAVs, 84x84 frames and true boxes throughout.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from skysweep.agents.trials import PpoTrial
from skysweep.cluster.ray.session import ray_session
from skysweep.cluster.ray.simulators import open_simulator_pool
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.settings_generator import GREY_CAMERA, SensorRequirements, write_settings
from skysweep.envs.simulators.airsim.simulator import attach
from skysweep.envs.task.batched_env import Task, TaskConfig

sys.path.append(str(Path(__file__).parents[1] / ".tools" / "airsim-clients"))

RENDER_DELAY_S = 0.05
SCENARIO = load_scenario("three-gaps").changed({"max_steps": 100_000, "drift_spread_mps": [0, 0, 0]})


def get_north_action(step):
    """Return a fraction of the maximum speed that alternates in sign, which keeps the UAVs near their starts."""
    return 0.2 if step // 4 % 2 else -0.2


@contextmanager
def start_server(clock_speed):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(write_settings(SensorRequirements.of(SCENARIO), AirSimConfig(clock_speed=clock_speed), 0), file)
        file.flush()
        command = [Path(sys.executable).with_name("skysweep"), "sim", "serve", "--settings", file.name, "--json"]
        options = ["--scenario", "three-gaps", "--render-delay", str(RENDER_DELAY_S)]
        with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as server:
            try:
                yield json.loads(server.stdout.readline())["address"]
            finally:
                server.terminate()


def measure_official_client(address, clock_speed, lockstep, seconds):
    """Return steps per second of the loop in AirSim's examples: start all moves, wait, then query each UAV."""
    import airsim

    host, port = address.split(":")
    client, names = airsim.MultirotorClient(host, int(port)), SCENARIO.uav_names
    client.reset()
    for name in names:
        client.enableApiControl(True, name)
        client.armDisarm(True, name)
        client.simSetVehiclePose(airsim.Pose(airsim.Vector3r(0, 0, -6)), True, name)
        client.simAddDetectionFilterMeshName(GREY_CAMERA, airsim.ImageType.Scene, "Target", name)
    request = [airsim.ImageRequest(GREY_CAMERA, airsim.ImageType.Scene, False, False)]
    steps, started_at = 0, time.perf_counter()
    while time.perf_counter() - started_at < seconds:
        moves = [
            client.moveByVelocityAsync(5 * get_north_action(steps), 0, 0, SCENARIO.step_s, vehicle_name=n)
            for n in names
        ]
        if lockstep:
            client.simContinueForTime(SCENARIO.step_s / clock_speed)
        else:
            for move in moves:
                move.join()
        for name in names:
            np.frombuffer(client.simGetImages(request, name)[0].image_data_uint8, np.uint8).reshape(84, 84, 3)
            client.simGetDetections(GREY_CAMERA, airsim.ImageType.Scene, name)
            client.getMultirotorState(name)
            client.simGetCollisionInfo(name)
        steps += 1
    rate = steps / (time.perf_counter() - started_at)
    client.simPause(False)
    return rate


def measure_skysweep(simulators, worlds, seconds):
    with closing(Task(TaskConfig(SCENARIO), worlds, simulators=simulators)) as task:
        for world in range(worlds):
            task.begin(world, world)
        step_counts, actions = np.zeros(worlds, int), np.zeros((*task.shape, 3))

        def step():
            actions[..., 0] = np.array([get_north_action(count) for count in step_counts])[:, None]
            step_counts[task.step(actions).moved.any(axis=1)] += 1

        while step_counts.min() < 5:
            step()
        before, started_at = step_counts.sum(), time.perf_counter()
        while time.perf_counter() - started_at < seconds:
            step()
        return (step_counts.sum() - before) / (time.perf_counter() - started_at)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clock-speed", type=int, default=20)
    parser.add_argument("--instances", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    speed, seconds = options.clock_speed, options.seconds

    with start_server(speed) as address:
        paused, running = (measure_official_client(address, speed, lockstep, seconds) for lockstep in (True, False))
        attached = measure_skysweep(attach(AirSimConfig(addresses=[address])), 1, seconds)
    print(f"| One server, ClockSpeed {speed} | Team steps/s | Ours is |\n|---|---|---|")
    print(f"| official client, paused between steps | {paused:.1f} | {attached / paused:.2f}x |")
    print(f"| official client, world left running | {running:.1f} | {attached / running:.2f}x |")
    print(f"| skysweep, paused between steps | {attached:.1f} | |\n", flush=True)

    command = f"skysweep sim serve --settings {{settings}} --render-delay {RENDER_DELAY_S}"
    section = {"command": command, "clock_speed": speed, "instances": options.instances}
    with (
        ray_session(),
        open_simulator_pool([PpoTrial().changed({"simulator": "airsim", "airsim": section})], 1) as pool,
    ):
        many = measure_skysweep(pool, options.instances, 2 * seconds)
        one = measure_skysweep(pool, 1, seconds)
    print("| Instances as Ray actors | Team steps/s | Against one |\n|---|---|---|")
    print(f"| 1 | {one:.1f} | |\n| {options.instances} | {many:.1f} | {many / one:.1f}x |")


if __name__ == "__main__":
    main()
