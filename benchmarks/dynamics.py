"""Physics steps per CPU second, beside Crazyflow's. Both fly a Crazyflie under attitude control at 500 Hz.

Crazyflow needs JAX, so it runs in an environment of its own:

    python -m venv crazyflow && crazyflow/bin/pip install crazyflow
    python benchmarks/dynamics.py --crazyflow crazyflow/bin/python
"""

import argparse
import subprocess
import time
from collections.abc import Callable

import numpy as np

WORLD_COUNT, PHYSICS_HZ, COMMAND_HZ, REPEATS = 1024, 500, 50, 5


def draw_tilts() -> np.ndarray:
    return np.random.default_rng(0).uniform(-0.3, 0.3, (WORLD_COUNT, 1, 2))


def measure_rate(fly_one_second: Callable[[], None]) -> float:
    """Return the best physics steps per CPU second, after a call that compiles."""
    fly_one_second()
    durations_s = []
    for _ in range(REPEATS):
        start_s = time.process_time()
        fly_one_second()
        durations_s.append(time.process_time() - start_s)
    return WORLD_COUNT * PHYSICS_HZ / min(durations_s)


def measure_skysweep() -> float:
    from skysweep.envs.config.control_mode import ControlMode
    from skysweep.envs.config.vehicle_config import load_vehicle
    from skysweep.envs.dynamics.fleet import Fleet

    vehicle = load_vehicle("crazyflie").changed({"physics_step_s": 1 / PHYSICS_HZ})
    fleet, flying = Fleet(WORLD_COUNT, 1, 1 / COMMAND_HZ, [vehicle]), np.ones((WORLD_COUNT, 1), bool)
    setpoints = np.zeros((WORLD_COUNT, 1, 4))
    setpoints[..., :2], setpoints[..., 3] = draw_tilts(), 1.2 * vehicle.hover_thrust

    def fly_one_second() -> None:
        for _ in range(COMMAND_HZ):
            fleet.control([ControlMode.ATTITUDE], setpoints, flying)

    return measure_rate(fly_one_second)


def measure_crazyflow() -> float:
    from crazyflow.sim import Sim

    sim = Sim(n_worlds=WORLD_COUNT, control="attitude", freq=PHYSICS_HZ, attitude_freq=PHYSICS_HZ, device="cpu")
    setpoints = np.zeros((WORLD_COUNT, 1, 4))
    setpoints[..., :2], setpoints[..., 3] = draw_tilts(), 1.2 * 9.81 * float(np.mean(sim.data.params.mass))

    def fly_one_second() -> None:
        for _ in range(COMMAND_HZ):
            sim.attitude_control(setpoints)
            sim.step(PHYSICS_HZ // COMMAND_HZ)
        sim.data.states.pos.block_until_ready()

    return measure_rate(fly_one_second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--crazyflow", metavar="PYTHON", help="an interpreter that has Crazyflow")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(measure_crazyflow())
        return
    rate = measure_skysweep()
    print(f"skysweep: {rate / 1e6:.2f} million physics steps per CPU second")
    if arguments.crazyflow:
        output = subprocess.check_output([arguments.crazyflow, __file__, "--peer"], text=True)
        peer_rate = float(output.splitlines()[-1])
        print(f"Crazyflow: {peer_rate / 1e6:.2f} million; skysweep is {rate / peer_rate:.1f} times as fast")


if __name__ == "__main__":
    main()
