"""CPU time to load a city, and of a UAV's step there beside one in `forest`: python city.py [RUN [helsinki.geojson]]

RUN is a `city` run, by default one that is trained on first use. Its policy flies as many UAVs in both, and the two
take turns. Without a file, the city is the generated one.

With --scaling, it times loading and routing in grids of up to 50,000 detached buildings instead.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from measuring import get_cached_model, print_table

from skysweep.agents.common.factories import make_task
from skysweep.agents.policies.policy_runner import TeamRunner
from skysweep.agents.trial import Surroundings
from skysweep.cluster.ray.policy_evaluation import EvaluationTarget
from skysweep.envs.maps.city import load_cached_city, load_city
from skysweep.envs.maps.footprints import to_degrees
from skysweep.envs.maps.streets import Streets

UAVS, STEPS = 384, 2400
PARTS = "world", "policy", "new episodes"


def step_task(target: EvaluationTarget, elapsed: Counter) -> Iterator[None]:
    worlds = UAVS // len(target.config.scenario.uav_names)
    task, pilots = make_task(target.config, Surroundings(Path()), worlds, 0, 1), TeamRunner(target.team, worlds)
    task.begin(0, 0)
    task.step(pilots.act(task.step()))  # loads the compiled code
    waiting, actions = range(worlds), None
    for count in range(STEPS):
        began = time.thread_time()
        for world in waiting:
            task.begin(world, (count, world))
        drawn = time.thread_time()
        step = task.step(actions)
        stepped = time.thread_time()
        actions = pilots.act(step)
        elapsed.update(dict(zip(PARTS, (stepped - drawn, time.thread_time() - stepped, drawn - began), strict=True)))
        elapsed.update({"steps": int(step.moved.sum()), "begun": len(waiting), "ended": len(step.finished)})
        elapsed.update({"steps of ended": sum(int(episode.steps.sum()) for episode in step.finished)})
        waiting = [episode.world for episode in step.finished]
        yield


def compute_step_microseconds(elapsed: Counter) -> list[float]:
    """For each UAV step. An episode's drawing and planning are spread over the steps of a whole episode."""
    world, policy = (1e6 * elapsed[part] / elapsed["steps"] for part in PARTS[:2])
    drawing = 1e6 * elapsed["new episodes"] / elapsed["begun"] / (elapsed["steps of ended"] / elapsed["ended"])
    return [world, world + policy, world + policy + drawing]


def write_building_grid(count: int, path: Path) -> None:
    """Write about `count` slightly rotated 12 m squares, 21 m apart, as GeoJSON."""
    side = round(count**0.5)
    north, east = 21 * (np.mgrid[:side, :side].reshape(2, -1, 1) - side / 2)
    rotations = np.exp(1j * np.random.default_rng(0).uniform(-0.2, 0.2, north.shape))
    corners = north + 1j * east + 6 * rotations * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
    polygons = shapely.polygons(to_degrees(corners.view(float).reshape(-1, 2), (8.4, 49)).reshape(-1, 4, 2))
    features = [{"type": "Feature", "properties": {}, "geometry": shape.__geo_interface__} for shape in polygons]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def measure_scaling(count: int, route_count: int = 12) -> list[str]:
    """Return the building count, then CPU seconds to load, to index, and for the median and slowest route."""
    with tempfile.TemporaryDirectory() as directory:
        write_building_grid(count, path := Path(directory, "city.geojson"))
        times = [time.process_time()]
        city = load_city(path)
    times.append(time.process_time())
    streets, rng = Streets(city), np.random.default_rng(0)
    times.append(time.process_time())
    for _ in range(route_count):
        streets.draw_route(rng)
        times.append(time.process_time())
    load_s, index_s, *route_s = np.diff(times)
    return [
        f"{city.report.loaded:,}",
        *(f"{value:.2f}" for value in (load_s, index_s, np.median(route_s), max(route_s))),
    ]


def report_scaling() -> None:
    measure_scaling(1500, 1)  # loads the compiled code
    print_table(
        ["buildings", "load, s", "index, s", "median route, s", "slowest route, s"],
        map(measure_scaling, (2000, 12_500, 50_000)),
    )


def report_step_cost(run: str | None, city: str | None) -> None:
    run, began = run or str(get_cached_model("city")), time.process_time()
    load_cached_city(city)
    print(f"{city or 'The generated city'} loads in {time.process_time() - began:.2f} s\n")
    changes = {"scenario": "forest"}, {"scenario.city": city}
    elapsed = [Counter(), Counter()]
    for _ in zip(
        *(step_task(EvaluationTarget.load(run, one), cost) for one, cost in zip(changes, elapsed, strict=True)),
        strict=True,
    ):
        pass
    names = "flight, sensors, waypoints and rewards", "with the policy", "with drawing and planning each episode"
    rows = zip(names, *map(compute_step_microseconds, elapsed), strict=True)
    print_table(
        ["microseconds", "forest", "city", "ratio"], [[n, f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}x"] for n, a, b in rows]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("city", nargs="?")
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    if arguments.scaling:
        report_scaling()
    else:
        report_step_cost(arguments.run, arguments.city)
