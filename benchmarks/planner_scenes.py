"""Every planning method in the paper's four scenes, with inertia and a lidar: its Tables 2, 3 and 4."""

import argparse

from measuring import print_table

from skysweep.agents.planner.config import FlightSettings
from skysweep.agents.planner.evaluation.benchmark import SceneBenchmark
from skysweep.agents.planner.maps.benchmark_maps import SCENES
from skysweep.agents.planner.routes import summarise_routes
from skysweep.agents.planner.vin.weights import Weights
from skysweep.cluster.config import parse_overrides
from skysweep.cluster.ray.planner_evaluation import run_benchmark

METHODS = ["fisheye", "fisheye-paper", "multilayer", "astar"]


def measure_row(settings, flights, first_seed):
    results = {}
    for scene, (_, route) in SCENES.items():
        seeds = range(first_seed, first_seed + (max(flights // 2, 1) if scene == "town" else flights))
        results[scene] = list(run_benchmark(SceneBenchmark(scene, route, seeds, settings, Weights.load()), workers=1))
    total, town = (
        summarise_routes([result for flown in results.values() for result in flown]),
        summarise_routes(results["town"]),
    )
    return [
        settings.name,
        *(f"{sum(result.reached for result in flown)}/{len(flown)}" for flown in results.values()),
        total["outcomes"].get("collision", 0),
        f"{town['mean_flight_s']:.0f}" if town["reached"] else "-",
        f"{total['cpu_ms_per_decision']:.2f}",
        f"{total['map_bytes_per_decision']:,.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as for `planner fly`")
    parser.add_argument("--flights", type=int, default=20, help="per case, and half as many in the town")
    parser.add_argument("--seed", type=int, default=1000, help="of the first flight; 100 to 199 were tuned on")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    args = parser.parse_args()
    shared = FlightSettings().changed(parse_overrides(args.settings))
    columns = ["method", *SCENES, "collisions", "town flight, s", "CPU per decision, ms", "map bytes per decision"]
    print_table(
        columns, (measure_row(shared.changed({"name": name}), args.flights, args.seed) for name in args.methods)
    )


if __name__ == "__main__":
    main()
