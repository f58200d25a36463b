"""Bundles under ArduCopter SITL: each UAV's `fly --mavlink` is its own process, and a new one starts in each episode.

The simulator relays MAVLink between SITL and `fly`, and writes the UAV's depth frame to a file, which `fly` reads
through `--sensors`. It runs no faster than --clock-speed, and does not wait for commands.

    python benchmarks/autopilot.py --command ARDUCOPTER --run RUN --episodes 30
"""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

FRAME_S = 0.05


def read_depth() -> dict:
    """The `--sensors` function."""
    return {"depth": np.load(os.environ["DEPTH_FILE"])}


class OnboardComputer:
    """One `fly` process, and the UDP relay between it and its SITL."""

    def __init__(self, stack: contextlib.ExitStack, vehicle, bundle: str, goal: np.ndarray, directory: str) -> None:
        self._vehicle, self._address, self._depth_file = vehicle, None, Path(directory, f"{id(self)}.npy")
        self._socket = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        ground_m = vehicle.to_autopilot_frame(np.zeros(3))[2]
        goal_text = ",".join(map(str, vehicle.to_autopilot_frame(goal) - (0, 0, ground_m)))
        command = [sys.executable, "-m", "skysweep.cluster.cli", "fly", bundle, "--sensors=autopilot:read_depth"]
        command += [f"--mavlink=udpout:127.0.0.1:{self._socket.getsockname()[1]}", "--camera-mount=gimbal"]
        command += [f"--goal={goal_text}", f"--ground-altitude={ground_m}", "--max-age=5"]
        environment = os.environ | {"DEPTH_FILE": str(self._depth_file)}
        log = stack.enter_context(Path(directory, "fly.log").open("a"))  # noqa: SIM115
        self._process = subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=log, stderr=log)
        stack.enter_context(self._process)
        stack.callback(self._process.terminate)
        stack.callback(setattr, vehicle, "on_telemetry", None)
        vehicle.on_telemetry = lambda data: self._address and self._socket.sendto(data, self._address)

    def write_depth(self, depth: np.ndarray) -> None:
        np.save(staged := self._depth_file.with_name("staged.npy"), np.maximum(depth, 1e-3))
        staged.replace(self._depth_file)

    def relay_commands(self) -> bool:
        """Return whether `fly` has connected."""
        if self._process.poll() is not None:
            raise SystemExit(self._depth_file.with_name("fly.log").read_text()[-2000:])
        with contextlib.suppress(BlockingIOError):
            while True:
                data, self._address = self._socket.recvfrom(4096)
                self._vehicle.process.send_mavlink(data)
        return self._address is not None


def run_episode(task, simulator, seed, bundles: list[str], clock_speed: float):
    task.begin(0, seed)
    step = task.step()
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        computers = [
            OnboardComputer(stack, simulator.vehicles[uav], bundle, task.state.goals[0, uav], directory)
            for uav, bundle in enumerate(bundles)
        ]
        while not all(computer.relay_commands() for computer in computers):
            time.sleep(0.05)
        while not step.finished:
            due_at = time.monotonic() + FRAME_S / clock_speed
            for uav in np.flatnonzero(step.acting[0]):  # the others' SITLs are paused, so their `fly` times out
                computers[uav].write_depth(simulator.read()["depth"][0, uav])
                computers[uav].relay_commands()
            step = task.step(np.zeros((*task.shape, *task.action_spec.shape)))
            time.sleep(max(due_at - time.monotonic(), 0))
    return step.finished[0]


def main() -> None:
    from measuring import SKYSWEEP, get_cached_model, print_table, run

    from skysweep.agents.seeding import SeedNamespace
    from skysweep.envs.scene.scenario import load_scenario
    from skysweep.envs.simulators.ardupilot.config import ArduPilotConfig
    from skysweep.envs.simulators.ardupilot.environment import SitlEnvironment
    from skysweep.envs.task.batched_env import Task, TaskConfig

    class ExternallyCommandedSimulator(SitlEnvironment):
        def _send_setpoint(self, *arguments) -> None:
            """The task's actions are dropped."""

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--command", required=True, help="an ArduCopter SITL binary")
    parser.add_argument("--run", help="a model directory trained on `forest`")
    parser.add_argument("--uavs", type=int, default=1, help="how many fly the same bundle across the ring at once")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clock-speed", type=float, default=3)
    options = parser.parse_args()
    forest = load_scenario("forest")
    max_steps = round(forest.max_steps * forest.step_s / FRAME_S)
    scenario = forest.changed({"mission.uavs": options.uavs, "step_s": FRAME_S, "max_steps": max_steps})
    simulators = []

    def make_simulator(scenario, env_count, sensors):
        simulators.append(ExternallyCommandedSimulator(scenario, sensors, ArduPilotConfig(command=options.command)))
        return simulators[0]

    with (
        tempfile.TemporaryDirectory() as out,
        contextlib.closing(Task(TaskConfig(scenario), 1, None, make_simulator)) as task,
    ):
        model = Path(options.run).absolute() if options.run else get_cached_model("forest")
        bundles = run(SKYSWEEP, "export", model, "--out", out, "--json").json["bundles"] * options.uavs
        outcomes = []
        for number in range(options.episodes):
            seed = int(SeedNamespace.EVALUATION), options.seed, number
            episode = run_episode(task, simulators[0], seed, bundles, options.clock_speed)
            outcomes += (names := [task.outcomes.names[outcome] for outcome in episode.outcomes])
            print(number, *names, file=sys.stderr)
    print_table(["Outcome", "Flights"], [[name, outcomes.count(name)] for name in dict.fromkeys(outcomes)])


if __name__ == "__main__":
    main()
