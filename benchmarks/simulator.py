"""Speed per CPU second: of the whole task, of depth frames beside MuJoCo's, and of small and large worlds.

Name some of `task`, `depth` and `worlds` to run only those.
"""

import cProfile
import dataclasses
import itertools
import pstats
import sys
import time

import numpy as np
from measuring import install_peer, print_table, run

from skysweep.envs import parallel_env
from skysweep.envs.geometry.primitives import CENTRE, HALF, YAW, solid
from skysweep.envs.layouts.layout import Layout, draw_layout
from skysweep.envs.scene.scenario import Scenario, load_scenario
from skysweep.envs.simulator import Imager, Sensors, SimulatorFactory
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.simulators.mujoco.simulator import MujocoSimulator
from skysweep.envs.task.batched_env import Task, TaskConfig

DEPTH, GREY = Imager("depth", 32, 24), Imager("grey", 84, 84)


def measure_rate(scenario: Scenario, n_worlds: int, seconds: float = 2) -> float:
    task, rng, seeds = Task(TaskConfig(scenario), n_worlds), np.random.default_rng(0), itertools.count()
    for world in range(n_worlds):
        task.begin(world, next(seeds))
    task.step()
    task.step(np.zeros((*task.shape, 3)))
    steps, began = 0, time.process_time()
    while time.process_time() - began < seconds:
        step = task.step(rng.uniform((0.3, -1, -1), 1, (*task.shape, 3)))
        steps += step.moved.sum()
        for episode in step.finished:
            task.begin(episode.world, next(seeds))
    return steps / (time.process_time() - began)


def measure_pettingzoo_rate(seconds: float = 2) -> float:
    env, rng, steps = parallel_env(), np.random.default_rng(0), 0
    env.reset(seed=0)
    began = time.process_time()
    while time.process_time() - began < seconds:
        if not env.agents:
            env.reset()
        steps += len(env.step({name: rng.uniform((0.3, -1, -1), 1) for name in env.agents})[0])
    return steps / (time.process_time() - began)


def task() -> None:
    benchmark = load_scenario("three-gaps")
    rng = np.random.default_rng(0)
    blocks = [{"at": [n, e], "size": [4, 4, 12]} for n, e in rng.uniform((10, -150), (250, 150), (180, 2)).tolist()]
    sixteen = [[0, 6 * uav - 45, 6] for uav in range(16)]
    cases = {
        "three-gaps, 128 worlds": (benchmark, 128),
        "32 worlds": (benchmark, 32),
        "1,280 worlds": (benchmark, 1280),
        "one world": (benchmark, 1),
        "camera fixed to the body": (benchmark.changed({"uavs.camera.stabilised": False}), 128),
        "16 UAVs": (benchmark.changed({"uavs.starts": sixteen, "uavs.spread": [3, 2, 2]}), 128),
        "180 obstacles": (benchmark.changed({"obstacles": blocks}), 128),
        "town": (load_scenario("town"), 128),
    }
    # PyFlyt pins a NumPy that has no build for this Python. PyBullet returns arrays only if it is built beside NumPy.
    requirements = "--no-deps", "--no-build-isolation", "PyFlyt==0.29.0", "pybullet"
    pyflyt = run(install_peer("pyflyt", *requirements, beside_skysweep=True), "peers/pyflyt_camera.py").stdout
    peer = float(pyflyt.partition('"frames_per_s": ')[2].partition("}")[0])
    rates = {name: measure_rate(*case) for name, case in cases.items()}
    rates |= {"one world, through PettingZoo": measure_pettingzoo_rate(), "PyFlyt, 3 quadrotors on bare ground": peer}
    print_table(
        ["simulator", "frames/s", "times PyFlyt"], [[k, f"{v:,.0f}", f"{v / peer:,.0f}"] for k, v in rates.items()]
    )


class Worlds:
    """UAVs that turn and drift at random among the solids of some layouts."""

    def __init__(self, kind: SimulatorFactory, layouts: list[Layout], camera: Imager | None) -> None:
        self.layouts, self.flying = layouts, np.ones((len(layouts), len(layouts[0].starts)), bool)
        scenario = load_scenario("forest").changed({"mission.uavs": self.flying.shape[1], "uavs.min_separation": 0})
        self.simulator = kind(scenario, len(layouts), Sensors({"camera": camera} if camera else {}, turns=True))
        self.velocity = np.random.default_rng(0).uniform(-1, 1, (*self.flying.shape, 3)) * (1, 1, 0)

    def measure_seconds(self, steps: int = 8) -> np.ndarray:
        """CPU seconds for each world's reset, and for each UAV's flight with contacts, and its frame."""
        clock, began = time.process_time, time.process_time()
        for world, layout in enumerate(self.layouts):
            self.simulator.reset(world, layout)
        spent = np.array([(clock() - began) / len(self.layouts), 0, 0])
        for _ in range(steps):
            began = clock()
            self.simulator.turn(90 * self.velocity[..., 0])
            self.simulator.command(self.velocity, self.flying)
            flown = clock()
            self.simulator.read()
            spent[1:] += np.array([flown - began, clock() - flown]) / (steps * self.flying.size)
        return spent

    def measure_median(self) -> np.ndarray:
        return np.median([self.measure_seconds() for _ in range(6)][1:], axis=0)


def make_forests(count: int, name: str = "forest") -> list[Layout]:
    """Each UAV is somewhere on its way from its start to its goal."""
    scenario, shares = load_scenario(name), np.linspace(0, 1, count)
    layouts = [draw_layout(scenario, seed) for seed in range(count)]
    positions = [one.starts + share * (one.goals - one.starts) for one, share in zip(layouts, shares, strict=True)]
    return [dataclasses.replace(one, starts=place) for one, place in zip(layouts, positions, strict=True)]


def make_cities(count: int) -> list[Layout]:
    """10,000 thin walls, of 2,500 turned houses, with a forest of its own about each world's UAV."""
    rng, walls = np.random.default_rng(0), np.tile(solid("box", (0, 0, 0), (0.3, 18, 1), "#787878"), (2500, 4, 1))
    houses = np.stack(np.meshgrid(*[np.arange(50) * 30.0] * 2), axis=-1).reshape(-1, 1, 2)
    walls[..., YAW] = yaw = rng.uniform(0, np.pi, (2500, 1)) + np.arange(4) * np.pi / 2
    walls[..., CENTRE : CENTRE + 2] = houses + 9 * np.stack([np.cos(yaw), np.sin(yaw)], axis=-1)
    walls[..., CENTRE + 2] = walls[..., HALF + 2] = rng.uniform(6, 15, (2500, 1))
    layouts = []
    for forest in make_forests(count):
        crossing, trunks = np.append(rng.integers(1, 49, 2) * 30 + 15, 0), forest.solids[:43]  # one for 150 m2
        trunks[:, CENTRE : CENTRE + 3] += crossing - forest.starts[0] * (1, 1, 0)
        start = crossing + np.array([[0, 0, 6.0]])
        layouts.append(dataclasses.replace(forest, starts=start, solids=np.vstack([*walls, trunks])))
    return layouts


def make_teams(count: int, uavs: int) -> list[Layout]:
    """4 m apart on a square, with nothing else in the world."""
    starts = np.array([[4 * north, 4 * east, 6.0] for north, east in np.ndindex(*[round(uavs**0.5)] * 2)])
    return [
        dataclasses.replace(one, starts=starts, solids=one.solids[:0], headings=None) for one in make_forests(count)
    ]


def depth() -> None:
    layouts = make_forests(256)
    ours, mujoco = Worlds(EmbeddedSimulator, layouts, DEPTH), Worlds(MujocoSimulator, layouts, DEPTH)
    mujoco.measure_seconds(1)
    with cProfile.Profile(time.process_time) as profile:
        mujoco.measure_seconds(4)
    calls = pstats.Stats(profile).stats.items()
    drawing = sum(times[2] for (_, _, name), times in calls if "mjr_" in name) / (4 * len(layouts))
    seconds = {
        "embedded": ours.measure_median()[2],
        "MuJoCo": mujoco.measure_seconds(4)[2],
        "MuJoCo, its drawing alone": drawing,
    }
    rows = [[name, f"{1 / each:,.0f}", f"{each / seconds['embedded']:.0f}"] for name, each in seconds.items()]
    print_table(["32x24 depth in the forest", "frames/s", "times the embedded simulator's time"], rows)


def worlds() -> None:
    forest, city = make_forests(256), make_cities(256)
    cases = {
        "forest of 200 trunks, depth": (forest, DEPTH),
        "forest of 450 trunks, depth": (make_forests(256, "dense-forest"), DEPTH),
        "city of 10,000 walls, depth": (city, DEPTH),
        "forest of 200 trunks, 84x84 grey": (forest[::8], GREY),
        "city of 10,000 walls, 84x84 grey": (city[::8], GREY),
        "team of 16, no camera": (make_teams(64, 16), None),
        "team of 256, no camera": (make_teams(4, 256), None),
        "team of 64, depth": (make_teams(16, 64), DEPTH),
        "team of 256, depth": (make_teams(4, 256), DEPTH),
    }
    seconds = {name: Worlds(EmbeddedSimulator, *case).measure_median() for name, case in cases.items()}
    rows = [[name, *(f"{1e6 * each:.1f}" for each in (*spent, spent[1:].sum()))] for name, spent in seconds.items()]
    print_table(["microseconds", "reset of a world", "flight and contacts", "frame", "UAV step"], rows)


if __name__ == "__main__":
    for part in (task, depth, worlds):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
