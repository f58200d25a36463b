"""A* over the fisheye abstract graph, which selects the next portals."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from ....core.arrays import FloatArray, IntArray
from ....core.jit import kernel, unmanaged
from ..maps.region_hierarchy import BLOCK
from .abstract_graph import GOAL, REGION, SECTION, START, STATE, AbstractGraph

_CROSSING_COST = 1 / 64  # fraction of a section's side; breaks ties in favour of the path with fewer portals


class ShortestPathTree(NamedTuple):
    """The path to the goal from each state that the search reached."""

    costs: FloatArray  # about the length in cells; infinite for the other states
    next_link: IntArray  # the next state's row in `AbstractGraph.links`, which names the region crossed; else -1


@kernel
def search(graph: AbstractGraph, penalties: FloatArray, exhaustive: bool) -> ShortestPathTree:
    """Search from the goal to the UAV, or to every state if `exhaustive`. `penalties` are per section crossed."""
    sections, points, links = graph
    latest, earlier = _index_links_by_section(links, len(sections))
    costs, next_link = np.full(len(points), np.inf), np.full(len(points), -1)
    settled = np.zeros(len(points), np.bool_)
    costs[GOAL], frontier = 0.0, [(0.0, GOAL)]
    while frontier and (exhaustive or not settled[START]):
        state = heapq.heappop(frontier)[1]
        if settled[state]:
            continue
        settled[state] = True
        for link in range(state if state <= GOAL else 2 * state - 2, state + 1 if state <= GOAL else 2 * state):
            section = links[link, SECTION]
            entered = costs[state] + penalties[section] + _CROSSING_COST * (BLOCK << sections[section, 0])
            other = latest[section]
            while other >= 0:
                neighbour = links[other, STATE]
                if links[other, REGION] == links[link, REGION] and not settled[neighbour]:
                    cost = entered + _measure_octile(points, state, neighbour)
                    if cost < costs[neighbour]:
                        costs[neighbour], next_link[neighbour] = cost, link
                        heapq.heappush(frontier, (cost + _measure_octile(points, neighbour, START), neighbour))
                other = earlier[other]
    return ShortestPathTree(costs, next_link)


@kernel
def _index_links_by_section(links: IntArray, sections: int) -> tuple[IntArray, IntArray]:
    """Return per-section linked lists: each section's last link, and each link's predecessor."""
    latest, earlier = np.full(sections, -1), np.empty(len(links), np.int64)
    for link in range(len(links)):
        earlier[link], latest[links[link, SECTION]] = latest[links[link, SECTION]], link
    return latest, earlier


@unmanaged
def _measure_octile(points: FloatArray, a: int, b: int) -> float:
    """Return the octile distance between states `a` and `b`."""
    dx, dy = abs(points[a, 0] - points[b, 0]), abs(points[a, 1] - points[b, 1])
    return max(dx, dy) + (math.sqrt(2) - 1) * min(dx, dy)
