"""Replaying a function's GPU work without running its Python code again."""

from collections.abc import Callable, Hashable, Iterable

import torch


class CudaGraphRunner[T]:
    def __init__(self, generators: Iterable[torch.Generator]) -> None:
        """`generators` are all those that the function draws from."""
        self._generators = list(generators)
        self._key: Hashable = None
        self._captured: tuple[torch.cuda.CUDAGraph, T] | None = None

    def run(self, function: Callable[[], T], key: Hashable) -> T:
        """Return `function()`, whose tensors the next call may overwrite.

        `key` must change whenever the function would use other memory, shapes or Python values. The first call with
        a key runs eagerly, which compiles kernels and allocates buffers. The second captures a graph.
        """
        if key != self._key:
            self._key, self._captured = key, None
            return function()
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            for generator in self._generators:
                graph.register_generator_state(generator)
            with torch.cuda.graph(graph):
                self._captured = graph, function()
        self._captured[0].replay()
        return self._captured[1]
