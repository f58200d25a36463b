"""Adapts other replanning libraries to `IncrementalPlanner`. `glue_s` is the adapter's own time."""

import itertools
import math
import time

import networkit
import numpy as np

from skysweep.agents.planner.base import IncrementalPlanner
from skysweep.envs.maps.grid import MOVES, can_move

FORWARD = ((1, 0), (0, 1), (1, 1), (-1, 1))
SHUT = 1e9


class Incremental(IncrementalPlanner):
    """NetworKit's dynamic Dijkstra, in C++. Like D* Lite, it keeps the distances to the goal and repairs them."""

    overhead_s = 0.0

    def __init__(self, blocked):
        super().__init__(blocked)
        networkit.setNumberOfThreads(1)
        self._graph, self._width = networkit.Graph(blocked.size, weighted=True), blocked.shape[1]
        free = np.pad(~blocked, 1)
        for dx, dy in FORWARD:
            shifted = (np.roll(free, (-v, -u), (0, 1)) for u, v in ((0, 0), (dx, 0), (0, dy), (dx, dy)))
            nodes = np.flatnonzero(np.all(list(shifted), axis=0)[1:-1, 1:-1])
            ends = nodes.astype(np.uint64), (nodes + dy * self._width + dx).astype(np.uint64)
            self._graph.addEdges((np.full(len(nodes), math.hypot(dx, dy)), ends))

    def _node(self, x, y):
        return y * self._width + x

    def _reset_plan(self):
        self._search = networkit.distance.DynDijkstra(self._graph, self._node(*self.goal))
        self._search.run()

    def _handle_map_change(self, xs, ys, blocked):
        began, events = time.process_time(), []
        near = itertools.product(range(max(xs.min() - 1, 0), xs.max() + 2), range(max(ys.min() - 1, 0), ys.max() + 2))
        for (x, y), (dx, dy) in itertools.product(near, FORWARD):
            ends = self._node(x, y), self._node(x + dx, y + dy)
            if 0 <= min(ends) <= max(ends) < self.blocked.size and self._graph.hasEdge(*ends):
                is_open = not self.blocked[y, x] and can_move(self.blocked, x, y, dx, dy)
                if (weight := math.hypot(dx, dy) if is_open else SHUT) != self._graph.weight(*ends):
                    self._graph.setWeight(*ends, weight)
                    kind = networkit.dynamics.GraphEventType.EDGE_WEIGHT_UPDATE
                    events.append(networkit.dynamics.GraphEvent(kind, *ends, weight))
        self.overhead_s += time.process_time() - began
        self._search.updateBatch(events)

    def decide(self, cell):
        began = time.process_time()
        left, move = min(
            (self._search.distance(self._node(cell[0] + dx, cell[1] + dy)) + math.hypot(dx, dy), (dx, dy))
            for dx, dy in MOVES
            if can_move(self.blocked, *cell, dx, dy)
        )
        self.overhead_s += time.process_time() - began
        return move if left < SHUT else None
