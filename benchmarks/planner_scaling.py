"""The cost of a planning decision as the map grows, beside other libraries. All times are CPU time on one core.

Each method flies the first moves of routes between opposite corners of a generated city: first with the map as it
is, and then with a 3x3 obstacle appearing ahead before every move, which makes each plan again. A method's
first search for a goal is left out where it has one, and so is the work of telling a peer's graph what changed.
"""

import argparse
import site
import time

import numpy as np
from measuring import install_peer, print_table
from scipy import ndimage

from skysweep.agents.planner.config import PlannerMethodConfig
from skysweep.agents.planner.maps.problem_generator import generate_city_grid
from skysweep.agents.planner.maps.region_hierarchy import RegionHierarchy
from skysweep.agents.planner.routes import load_kernels
from skysweep.agents.planner.search.astar import AStar
from skysweep.agents.planner.search.fisheye import Fisheye
from skysweep.agents.planner.vin.weights import Weights
from skysweep.envs.maps.grid import can_move

MAX_INCREMENTAL_SIDE = 2048  # its graph takes some 200 bytes a cell
SQUARE = np.mgrid[-1:2, -1:2].reshape(2, -1)


def find_corner_routes(blocked):
    """Between the cells nearest to opposite corners, in the largest connected area."""
    pieces = ndimage.label(~blocked)[0]
    main, last = pieces == np.bincount(pieces[::8, ::8].ravel())[1:].argmax() + 1, len(blocked) - 1
    corners = []
    for flip_x, flip_y in ((1, 1), (-1, -1), (-1, 1), (1, -1)):
        ys, xs = main[::flip_y, ::flip_x][:256, :256].nonzero()
        x, y = int(xs[np.argmin(xs + ys)]), int(ys[np.argmin(xs + ys)])
        corners.append((x if flip_x > 0 else last - x, y if flip_y > 0 else last - y))
    return [(corners[index], corners[index ^ 1]) for index in range(4)]


def measure_ms_per_move(navigator, routes, moves, changing):
    elapsed, change_count = 0.0, 0
    for cell, goal in routes:
        navigator.begin(goal)
        for _ in range(moves):
            ahead = np.array(cell) + 12 * np.sign(np.subtract(goal, cell))
            xs, ys = np.clip(ahead[:, None] + SQUARE, 0, len(navigator.blocked) - 1)
            free = ~navigator.blocked[ys, xs] & changing
            start_time = time.process_time() - getattr(navigator, "glue_s", 0)
            if changing:
                navigator.change(xs[free], ys[free])
            move = navigator.decide(cell)
            elapsed, change_count = (
                elapsed + time.process_time() - getattr(navigator, "glue_s", 0) - start_time,
                change_count + 1,
            )
            navigator.change(xs[free], ys[free], blocked=False)
            if move:  # None while the obstacle shuts the only way
                assert can_move(navigator.blocked, *cell, *move)
                cell = (cell[0] + move[0], cell[1] + move[1])
    return 1000 * elapsed / change_count


def time_call(make):
    start_time = time.process_time()
    return make(), 1000 * (time.process_time() - start_time)


def measure_row(side, weights):
    blocked = generate_city_grid(side, np.random.default_rng(side))
    routes = find_corner_routes(blocked)
    fisheye, read_ms = time_call(lambda: Fisheye(RegionHierarchy.build(blocked), weights, PlannerMethodConfig()))
    steady, changing = (
        measure_ms_per_move(fisheye, routes * 2, min(side // 4, 128), changing) for changing in (False, True)
    )
    del fisheye
    astar, astar_read_ms = time_call(lambda: AStar(blocked))
    replan = measure_ms_per_move(
        astar, routes[:1] if side > 2048 else routes[::2], min(max(1, 2048 // side), 8), changing=True
    )
    route_moves = np.mean([np.abs(np.subtract(*route)).max() for route in routes])
    still = [read_ms, astar_read_ms, steady, replan / route_moves]
    return still, [changing, replan, *measure_incremental(blocked, routes)]


def measure_incremental(blocked, routes):
    from peers.replanners import Incremental

    if len(blocked) > MAX_INCREMENTAL_SIDE:
        return None, None
    incremental = Incremental(blocked)
    first_ms = time_call(lambda: incremental.begin(routes[0][1]))[1]
    return measure_ms_per_move(incremental, routes, min(len(blocked) // 4, 32), changing=True), first_ms


def format_row(side, times_ms):
    return [f"{side:,}", *("" if ms is None else f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in times_ms)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[64, 128, 256, 512, 1024, 2048, 8192])
    sides, weights = parser.parse_args().sides, Weights.load()
    python = install_peer("replanners", "networkit==11.3", beside_skysweep=True)
    site.addsitedir(str(next(python.parents[1].glob("lib/*/site-packages"))))
    for name in ("fisheye", "astar"):
        load_kernels(PlannerMethodConfig(name=name), weights)
    measure_row(32, weights)  # loads the peer
    rows = {side: measure_row(side, weights) for side in sides}
    columns = ["side", "reading the map", "A* set-up", "decision", "A* search per move"]
    print_table(columns, (format_row(side, still) for side, (still, _) in rows.items()))
    columns = ["side", "change and decision", "A*", "incremental Dijkstra", "incremental's first search"]
    print_table(columns, (format_row(side, changing) for side, (_, changing) in rows.items()))


if __name__ == "__main__":
    main()
